// Writes numbers exactly as util/text.py does.

// `write` gives so many decimals. It rounds an exact half up, where Python rounds it to the even digit.
function halfToEven(write, decimals) {
  const [, kept, rest, exponent] = RegExp(`^(\\d+\\.\\d{${decimals}})(\\d*)(.*)$`).exec(write(100));
  const staysDown = /^50*$/.test(rest) && /[02468]\.?$/.test(kept);
  return staysDown ? kept.replace(/\.$/, "") + exponent : write(decimals);
}

function number(value, digits = 3) {
  if (!value) return "0";
  const [sign, size] = [value < 0 ? "-" : "", Math.abs(value)];
  if (size < 1e-12 || size >= 1e15) return sign + halfToEven((places) => size.toExponential(places), digits - 1);
  const exponent = Number(size.toExponential(digits - 1).split("e")[1]);
  const decimals = Number.isInteger(size) ? 0 : Math.max(0, digits - 1 - exponent);
  const plain = halfToEven((places) => size.toFixed(places), decimals);
  return sign + plain.replace(/^\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));
}

// Writes two numbers, with as many digits as it takes to tell them apart.
function apart(a, b) {
  const read = (text) => Number(text.replaceAll(",", ""));
  for (let digits = 3; digits <= 17; digits++) {
    const [one, other] = [number(a, digits), number(b, digits)];
    if (read(one) !== read(other)) return [one, other];
  }
  return [number(a), number(b)];
}

const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
