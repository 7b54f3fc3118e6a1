// Follows each shader under test. A work-item calls `begin`, and then reports values in turn.
// wgpu's Python package leaves workgroup memory as it was, so no shader here relies on its zeros.

@group(0) @binding(0) var<storage> words: array<u32>;
// Multiples of 1/64 between -2 and 2, none of them 0.
@group(0) @binding(1) var<storage> floats: array<f32>;
@group(0) @binding(2) var<storage, read_write> exact: array<u32>;
@group(0) @binding(3) var<storage, read_write> close: array<f32>;

const ITEMS = 256u;
var<private> me: u32;
var<private> reported: vec2u;

fn begin(group: vec3u, item: u32) { me = (group.z * 2 + group.x) * 64 + item; }
fn word(k: u32) -> u32 { return words[(me * 7 + k * 131) % arrayLength(&words)]; }
fn float(k: u32) -> f32 { return floats[(me * 5 + k * 97) % arrayLength(&floats)]; }
fn word4(k: u32) -> vec4u { return vec4(word(k), word(k + 1), word(k + 2), word(k + 3)); }
fn float4(k: u32) -> vec4f { return vec4(float(k), float(k + 1), float(k + 2), float(k + 3)); }

fn put(value: u32) { exact[reported.x * ITEMS + me] = value; reported.x++; }
fn put4(value: vec4u) { for (var i = 0; i < 4; i++) { put(value[i]); } }
fn near(value: f32) { close[reported.y * ITEMS + me] = value; reported.y++; }
fn near4(value: vec4f) { near(value.x); near(value.y); near(value.z); near(value.w); }
