@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) item: u32) {
    begin(group, item);
    let a = mat4x4(float4(0), float4(4), float4(8), float4(12));
    let b = mat2x3(float4(1).xyz, float4(5).xyz);
    let c = mat4x2(float4(2).xy, float4(3).zw, float4(6).xy, float4(9).zw);
    let product = b * c;
    for (var column = 0; column < 4; column++) {
        near4(vec4(product[column], (a * a - a * 2 + 0.5 * transpose(a))[column][me % 4]));
    }
    near4(a * float4(3));
    near4(float4(3) * a);
    near4(vec4(b * float4(0).xy, 0));
    near4(float4(0).xy * c);
    near4((float4(0).xyz * b).xyxy);
    near4(transpose(c)[1]);
    near(determinant(a));
    near(determinant(mat3x3(a[0].xyz, a[1].yzw, a[2].xzw)));
    near(determinant(mat2x2(c[0], c[3])));
    var m = a;
    m[me % 4] = vec4(7);
    m[word(0) % 4][word(1) % 4] += 100;
    m[2].y *= 3;
    near4(m[word(2) % 4]);
    near4(m * vec4(1));
}
