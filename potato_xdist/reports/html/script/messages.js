// Reads messages in the shapes of OpenAI, Anthropic and LangChain as a conversation.

const LONG_PROMPT = 300;
const ROLES = new Map([
  ["human", "user"], ["ai", "assistant"], ["model", "assistant"], ["developer", "system"], ["function", "tool"],
]);
const LANGCHAIN_TYPE = /^(human|ai|system|tool|function)(message(chunk)?)?$/i;
const PAIR_ROLE = /^(system|user|human|assistant|ai)$/; // as in ("human", "Hello")
// `_cut` in case_data.py puts this mark in place of the middle of a long list.
const CUT_MARK = /^\.\.\. \[[\d,]+ more items\]$/;
// The conversation shows these fields of a message in its own way.
const UNDERSTOOD = ["role", "type", "content", "tool_calls", "function_call", "tool_call_id", "name", "refusal"];

const listOf = (value) => (Array.isArray(value) ? value : value === undefined || value === null ? [] : [value]);
const roleNamed = (name) => ROLES.get(name) ?? name;

// A turn is {role, name, parts, rest, facts}.
// A part is {text}, {thought}, {call, id, input}, {result, id}, {note} or {other}.
function partOf(block) {
  if (typeof block === "string") return { text: block };
  if (!isMapping(block)) return { other: block };
  const { type } = block;
  if (typeof block.text === "string") return { text: block.text };
  if (type === "thinking") return { thought: block.thinking ?? "" };
  if (["tool_use", "server_tool_use", "tool_call", "function_call"].includes(type)) return callOf(block);
  if (type === "function_call_output") return { result: block.output ?? "", id: block.call_id };
  if (type === "tool_result") return { result: block.content ?? "", id: block.tool_use_id, isError: block.is_error };
  return { other: block };
}

function callOf(call) {
  const inner = call?.function ?? call;
  if (typeof inner?.name !== "string") return { other: call };
  const input = decoded(inner.arguments ?? inner.args ?? inner.input);
  return { call: inner.name, id: call.call_id ?? call.id, input };
}

function turnOf(message) {
  if (typeof message === "string" && CUT_MARK.test(message)) return { role: "", parts: [{ text: message }] };
  if (Array.isArray(message) && message.length === 2 && PAIR_ROLE.test(leafText(message[0]))) {
    return turnOf({ role: message[0], content: message[1] });
  }
  if (!isMapping(message)) return null;
  if (message.lc && isMapping(message.kwargs) && Array.isArray(message.id)) {
    return turnOf({ type: message.id.at(-1), ...message.kwargs });
  }
  const { type, content, tool_calls: calls, function_call: call } = message;
  const kind = typeof type === "string" ? LANGCHAIN_TYPE.exec(type)?.[1].toLowerCase() : undefined;
  if (kind && isMapping(message.data)) return turnOf({ type, ...message.data });
  if (["function_call", "function_call_output", "reasoning"].includes(type)) {
    return { role: "assistant", parts: [type === "reasoning" ? { thought: message.summary ?? "" } : partOf(message)] };
  }
  const role = roleNamed(typeof message.role === "string" ? message.role : kind);
  if (role === undefined || (content === undefined && !calls && !call)) return null;
  const rest = Object.entries(message).filter(([name, item]) => !UNDERSTOOD.includes(name) && leaves(item).length);
  const toolCalls = [...listOf(calls), ...listOf(call)].map(callOf);
  const parts =
    role === "tool"
      ? [{ result: content ?? "", id: message.tool_call_id, isError: message.status === "error" }]
      : [...listOf(content), ...listOf(message.refusal)].map(partOf).concat(toolCalls);
  return { role, name: message.name && leafText(message.name), parts: parts.filter(({ text }) => text !== ""), rest };
}

// Returns the turns of a message or of a list of messages, and null for any other value.
function turnsOf(value) {
  const turns = listOf(value).map(turnOf);
  return turns.length && turns.every(Boolean) ? turns : null;
}

// Returns the last conversation inside a value, as in {"messages": [...]} or a whole response.
function findTurns(value, depth = 0) {
  if (!isCompound(value) || depth > 3) return null;
  return turnsOf(value) ?? Object.values(value).map((item) => findTurns(item, depth + 1)).findLast(Boolean) ?? null;
}

const partText = (part) =>
  part.text ?? (part.call === undefined ? "" : `${part.call}(${leaves(part.input).join(", ")})`);

// Returns what `role` said last, or else the whole value.
function gist(value, role) {
  const said = findTurns(value)?.filter((turn) => turn.role !== "system" && turn.parts.some(partText));
  const last = said?.findLast((turn) => turn.role === role) ?? said?.at(-1);
  if (last) return last.parts.map(partText).filter(Boolean).join("\n");
  return value === undefined ? "" : outline(value);
}

// Moves each result to its call: the one with its id, or else the earliest that has neither id nor result.
function withResults(turns) {
  const waiting = [];
  const staysHere = (part) => {
    if (part.call !== undefined) waiting.push(part);
    const place = "result" in part ? waiting.findIndex((call) => (call.id ?? null) === (part.id ?? null)) : -1;
    if (place >= 0) waiting.splice(place, 1)[0].answer = part;
    return place < 0;
  };
  return turns.flatMap((turn) => {
    const parts = turn.parts.filter(staysHere);
    return parts.length || !turn.parts.length ? [{ ...turn, parts }] : [];
  });
}

function resultView({ result, isError }) {
  const parts = Array.isArray(result) ? result.map(partOf) : [];
  const isText = parts.length && parts.every((part) => "text" in part);
  const value = decoded(isText ? parts.map(partText).join("\n") : result);
  return element("div", "result", isError ? pill("error", "errored") : element("h4", "", "result"), tree(value));
}

function partView(part) {
  if ("text" in part) return prose(part.text);
  if ("note" in part) return muted(`(${part.note})`);
  if ("thought" in part) return fold(muted("thinking"), () => tree(part.thought));
  if ("result" in part) return element("div", "call", resultView(part));
  if ("other" in part) {
    const type = part.other?.type;
    return fold(muted(leafText(type ?? "data")), () => tree(part.other), !type);
  }
  const heading = element("h4", "", "calls ", element("code", "", part.call));
  const request = element("div", "", heading, tree(part.input ?? {}));
  return element("div", "call", request, part.answer && resultView(part.answer));
}

function turnView({ role, name, parts, rest = [], facts }) {
  const content = () => (parts.length ? parts.map(partView) : muted("(empty)"));
  const text = parts.map(partText).join(" ");
  const isFolded = role === "system" && text.length > LONG_PROMPT;
  return element(
    "div",
    `turn ${["user", "assistant", "system"].includes(role) ? role : ""}`,
    element("h4", "role", role, name && ` (${name})`, facts && element("span", "figures", facts)),
    isFolded ? fold(muted(`${text.slice(0, 80)}…`), content) : content(),
    rest.length > 0 && fold(muted(counted(rest.length, "more field")), () => tree(Object.fromEntries(rest))),
  );
}

function conversation(value) {
  const turns = turnsOf(value);
  return turns && element("div", "conversation", withResults(turns).map(turnView));
}

const valueView = (value) => conversation(value) ?? element("div", "value", tree(value, conversation));
