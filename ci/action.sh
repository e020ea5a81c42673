# shellcheck shell=bash
# Runs the command that `action.py plan` chose, and keeps its job summary for the comment.

planned=$RUNNER_TEMP/potato-xdist
command=()
while IFS= read -r -d '' word; do command+=("$word"); done < "$planned/command"
unset POTATO_EVAL_ARTIFACT POTATO_EVAL_RESUME
while IFS= read -r -d '' variable; do export "${variable?}"; done < "$planned/variables"

status=0
"${command[@]}" || status=$?
# pytest exits 4 if it refuses to resume, as when a package has had a release since the last attempt.
if [ "$status" = 4 ] && [ -n "${POTATO_EVAL_RESUME:-}" ]; then
  echo "::notice::Trying again from the start, without the last attempt's results."
  unset POTATO_EVAL_RESUME
  : > "$GITHUB_STEP_SUMMARY"
  status=0
  "${command[@]}" || status=$?
fi
cp "$GITHUB_STEP_SUMMARY" "$planned/summary.md" || true
exit "$status"
