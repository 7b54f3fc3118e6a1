// What the API sends, as far as the console reads it.

type Child = Node | string | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | undefined | ((event: any) => unknown)>;

/** Makes a page from the name in its address. The signal fires when the user leaves. */
type Page = (name: string, signal: AbortSignal) => Child | Promise<Child>;

/** A string is "NaN" or an infinity. */
type Value = number | bigint | boolean | string;

interface Tensor {
  dtype: string;
  shape: number[];
  data: Value[];
  ref?: string;
}

interface Declared {
  dtype?: string;
  shape?: (number | string)[];
  ref?: string;
}

interface Wave {
  inputs?: Record<string, Declared>;
  constants?: Record<string, Declared>;
  nodes?: { op: string; in?: string[]; out: string[]; attrs?: object }[];
  outputs: string[];
}

interface Choice {
  candidate?: string;
  device?: string;
  cost_ns?: number | null;
  measured?: boolean;
  refused?: string;
}

interface Kernel {
  kernel: string;
  candidate: string;
  device_ns: number;
  nodes: number[];
}

type Sketch = Omit<Wave, "inputs" | "constants"> & { inputs: string[]; constants: string[] };

interface Trace {
  device: string;
  candidates: string[];
  considered: Choice[];
  placement: Choice[];
  host_ns: Record<string, number>;
  queued_ns: number;
  device_ns: number;
  kernels: Kernel[];
  graph?: Sketch | number;
  reserved_bytes: number;
  batch_size: number;
  unbatchable: string | null;
  graph_update: string | null;
}

interface ProblemFields {
  code: string;
  detail: string;
  status?: number;
  pointer?: string;
  log?: string;
}

interface Job {
  id: string;
  status: string;
  submitted_ms: number;
  ended_ms: number | null;
  outputs?: Record<string, Tensor>;
  result?: unknown;
  log?: string;
  error?: ProblemFields;
  usage?: { device_ns: number; guest_ns: number };
  trace?: { waves: Trace[] };
}

interface Thing extends Declared {
  name: string;
  bytes: number;
  kept?: boolean;
  onnx?: boolean;
}

interface Device {
  id: string;
  name: string;
  ready: boolean;
  memory_bytes: number;
  budget_bytes: number;
  candidates: string[];
  native_languages: string[];
  enqueue: { native: string[] };
}

type Usage = Record<string, number> & { quota: Record<string, number | null> };

interface Tenant {
  name: string;
  suspended: boolean;
  native_kernels: boolean;
  usage: Usage;
}

interface Token {
  id: string;
  label: string;
  actions: string[];
  prefixes: string[];
  expires: string | null;
}
