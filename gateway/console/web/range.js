/** The least and greatest finite values in a span. They are out of order if there is none. */
export function range(/** @type {Value[]} */ data, start = 0, end = data.length) {
  let [least, most] = [Infinity, -Infinity];
  for (let at = start; at < end; at++) {
    const value = Number(data[at]);
    if (!Number.isFinite(value)) continue;
    if (value < least) least = value;
    if (value > most) most = value;
  }
  return { least, most };
}
