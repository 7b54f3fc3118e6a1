@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) item: u32) {
    begin(group, item);
    let a = word(0);
    let b = word(1);
    let i = i32(a);
    let j = i32(b);
    put4(vec4(a + b, a - b, a * b, ~a));
    put4(vec4(a / b, a % b, a / (b & 3), a % (b & 3)));
    put4(vec4u(vec4(i / j, i % j, i / (j >> 30), i % (j >> 30))));
    put4(vec4u(vec4(-i, abs(i), sign(i), i * j)));
    put4(vec4(a << (b & 31), a >> (b & 31), u32(i << (b & 31)), u32(i >> (b & 31))));
    put4(vec4(min(a, b), max(a, b), u32(min(i, j)), u32(max(i, j))));
    put4(vec4(clamp(a, 9, 1u << 31), u32(clamp(i, -9, 1 << 30)), a & b, a ^ b | 1));
    put4(vec4u(vec4((a < b), (i < j), (i >= j), a != b)));
    put4(vec4(countOneBits(a), countLeadingZeros(a), countTrailingZeros(a), reverseBits(a)));
    put4(vec4(firstLeadingBit(a), firstTrailingBit(a), u32(firstLeadingBit(i)), u32(firstTrailingBit(i))));
    let field = word4(2) % 40;
    put(extractBits(a, field.x, field.y));
    put(u32(extractBits(i, field.x, field.y)));
    put(insertBits(a, b, field.z, field.w));
    put4(word4(3) / (word4(4) >> vec4(28)) + 3 * word4(5) % 7);
    put4(select(word4(6), word4(7), word4(8) < word4(9)));
    put4(vec4(dot(word4(1), word4(2)), u32(dot(vec4i(word4(3)), vec4i(word4(4)))), 0, 0));
    put4(vec4u(vec4(all(word4(0) > vec4(99)), any(word4(0) < vec4(99)), !(a < b) || (i < j), (a < b) && (i < j))));
}
