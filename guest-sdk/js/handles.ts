// The garbage collector does not give the host's handles back, so scopes do.

const DISPOSE = Symbol.dispose ?? Symbol.for("dispose");
/** What has been made in each `tidy` that is under way. */
const scopes: Held<object>[][] = [];

/** Something of the host's, which stays there until it is disposed of or the job ends. */
export class Held<Handle extends object> {
  #handle: Handle | undefined;

  constructor(handle: Handle) {
    this.#handle = handle;
    scopes.at(-1)?.push(this);
  }

  /** @internal */
  get handle(): Handle {
    if (!this.#handle) throw new TypeError(`this ${this.constructor.name} has been disposed of`);
    return this.#handle;
  }

  /** Gives the handle to a call that consumes it. */
  protected take(): Handle {
    const handle = this.handle;
    this.#handle = undefined;
    return handle;
  }

  dispose(): void {
    if (this.#handle) (this.take() as Disposable)[DISPOSE as typeof Symbol.dispose]();
  }
}

/** Runs `work`, then disposes of all that it made and did not return, alone or in a container. */
export function tidy<T>(work: () => T): T {
  const made: Held<object>[] = [];
  const kept = new Set<unknown>();
  scopes.push(made);
  try {
    const result = work();
    gather(result, kept);
    return result;
  } finally {
    scopes.pop();
    for (const each of made) {
      if (kept.has(each)) scopes.at(-1)?.push(each);
      else each.dispose();
    }
  }
}

function gather(value: unknown, found: Set<unknown>): void {
  if (typeof value !== "object" || !value || ArrayBuffer.isView(value) || found.has(value)) return;
  found.add(value);
  const parts =
    value instanceof Map || value instanceof Set ? value.values() : Object.values(value);
  for (const part of parts) gather(part, found);
}
