/** A refusal or a failure. `code` is the stable name of its kind. */
export class WavegateError extends Error {
  override readonly name = "WavegateError";

  constructor(
    readonly detail: string,
    readonly code = "guest-failed",
    readonly pointer?: string,
  ) {
    super(`${code}: ${detail}${pointer ? ` (at ${pointer})` : ""}`);
  }
}

/** Calls the host, and throws its refusal. */
export function call<T>(work: () => T): T {
  try {
    return work();
  } catch (thrown) {
    const refusal = (thrown as { payload?: WavegateError }).payload;
    throw refusal ? new WavegateError(refusal.detail, refusal.code, refusal.pointer) : thrown;
  }
}
