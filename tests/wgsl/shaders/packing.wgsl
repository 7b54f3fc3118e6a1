@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) item: u32) {
    begin(group, item);
    // Away from halves, which implementations round either way.
    let v = float4(0) * 0.7001;
    let a = word(0);
    put4(vec4(pack4x8snorm(v), pack4x8unorm(v), pack2x16snorm(v.xy), pack2x16unorm(v.zw)));
    put(pack2x16float(float4(1).xy));
    let small = vec4i(word4(1) % 600) - 300;
    put4(vec4(pack4xI8(small), pack4xU8(word4(1)), pack4xI8Clamp(small), pack4xU8Clamp(word4(1) % 600)));
    near4(unpack4x8snorm(a));
    near4(unpack4x8unorm(a));
    near4(vec4(unpack2x16snorm(a), unpack2x16unorm(a)));
    near4(unpack2x16float(a & 0xbfffbfff).xyyx);
    put4(vec4u(unpack4xI8(a)));
    put4(unpack4xU8(a));
    put(dot4U8Packed(a, word(1)));
    put(u32(dot4I8Packed(a, word(1))));
    put4(bitcast<vec4u>(bitcast<vec4i>(v) + 1));
}
