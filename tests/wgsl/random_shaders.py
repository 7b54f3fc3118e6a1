"""Random shaders over integers, whose results WGSL defines exactly."""

import random

VARIABLES = ("a", "b", "c", "d")
UNARY = ("~", "countOneBits", "reverseBits", "firstLeadingBit", "countTrailingZeros")
BINARY = ("+", "-", "*", "/", "%", "&", "|", "^")
COMPARISONS = ("<", "<=", "==", "!=", ">")
FUNCTIONS = 2
DECLARATIONS = """
struct Box { pair: vec2u, list: array<u32, 5> }
var<private> box: Box;
var<workgroup> board: array<u32, 64>;
"""
LOCALS = "var v = vec4(a, b, c, d); var list: array<u32, 6>;\n"


class Writer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.functions = 0
        self.loops = 0

    def place(self, depth: int) -> str:
        if depth <= 0 or self.random.random() < 0.6:
            return self.random.choice(VARIABLES)
        array, length = self.random.choice(
            [("list", 6), ("v", 4), ("box.list", 5), ("box.pair", 2)]
        )
        return f"{array}[{self.value(depth - 1)} % {length}]"

    def value(self, depth: int) -> str:
        """Never a constant expression, whose overflow would be an error."""
        if depth <= 0:
            return self.place(0)
        x, y, pick = self.value(depth - 1), self.value(depth - 2), self.random.choice
        forms = [
            self.place(depth),
            f"({x} {pick(BINARY)} {y})",
            f"({x} {pick(BINARY)} {self.random.randrange(1, 1 << pick([3, 32]))}u)",
            f"u32(i32({x}) {pick(BINARY)} i32({y}))",
            f"{pick(UNARY)}({x})",
            f"({x} {pick(['<<', '>>'])} ({y} & 31))",
            f"u32(i32({x}) >> ({y} & 31))",
            f"{pick(['min', 'max'])}({x}, {y})",
            f"select({x}, {y}, {self.condition(depth - 2)})",
            f"dot(v.{''.join(self.random.choices('xyzw', k=2))}, vec2({x}, {y}))",
        ]
        return pick(forms)

    def condition(self, depth: int) -> str:
        test = f"({self.value(depth)} % 5) {self.random.choice(COMPARISONS)} ({self.place(0)} % 4)"
        if depth > 0 and self.random.random() < 0.3:
            return f"(({test}) {self.random.choice(['&&', '||'])} {self.condition(depth - 1)})"
        return f"({test})"

    def block(self, depth: int, exits: tuple[str, ...], together: bool = False) -> str:
        """`together` allows barriers, and then `exits` is empty."""
        count = self.random.randint(1, 3)
        return "{\n" + "".join(self.statement(depth, exits, together) for _ in range(count)) + "}\n"

    def statement(self, depth: int, exits: tuple[str, ...], together: bool) -> str:
        kinds = (
            ["assign", "assign", "vector"]
            + ["exit"] * bool(exits)
            + ["call"] * bool(self.functions)
        )
        kinds += ["if", "switch", "loop"] * (depth > 0) + ["all"] * (together and depth > 0)
        kinds += ["exchange"] * 2 * together
        match self.random.choice(kinds):
            case "exit":
                return f"if {self.condition(1)} {{ {self.random.choice(exits)}; }}\n"
            case "call":
                callee = self.random.randrange(self.functions)
                return f"{{ let r = f{callee}(&a, {self.value(2)}); {self.place(0)} += r; }}\n"
            case "vector":
                return f"v = v.{''.join(self.random.choices('xyzw', k=4))} + {self.value(2)};\n"
            case "if":
                then, otherwise = self.block(depth - 1, exits), self.block(depth - 1, exits)
                return f"if {self.condition(2)} {then} else {otherwise}"
            case "switch":
                cases = self.random.sample(["0", "1, 3", "2, default"], 3)
                arms = "".join(
                    f"case {c}: {self.block(depth - 1, (*exits, 'break'))}" for c in cases
                )
                return f"switch {self.value(2)} % 5 {{\n{arms}}}\n"
            case "loop":
                return self.loop(
                    self.value(1), self.block(depth - 1, (*exits, "break", "continue"))
                )
            case "all":
                return self.loop("group.x", self.block(depth - 1, (), together=True))
            case "exchange":
                return (
                    f"board[item] = {self.value(2)}; workgroupBarrier();\n"
                    f"{self.place(0)} ^= board[{self.value(1)} % 64]; workgroupBarrier();\n"
                )
            case _:
                return f"{self.place(2)} {self.random.choice(['=', '+=', '^='])} {self.value(3)};\n"

    def loop(self, varied: str, body: str) -> str:
        self.loops += 1
        i = f"i{self.loops}"
        bound = self.random.choice(["3u", f"{varied} % 3 + 1"])
        if self.random.random() < 0.5:
            return f"for (var {i} = 0u; {i} < {bound}; {i}++) {body}"
        continuing = f"continuing {{ {i}++; break if {i} >= n; }}"
        return f"{{ var {i} = 0u; loop {{ let n = {bound}; {body} {continuing} }} }}\n"

    def function(self) -> str:
        body = self.block(2 - self.functions, (f"return {self.value(1)}",))
        self.functions += 1
        return (
            f"fn f{self.functions - 1}(out: ptr<function, u32>, given: u32) -> u32 {{\n"
            f"var a = *out; var b = given; var c = me; var d = word(given % 9); {LOCALS}"
            f"{body} *out ^= b; return a + c * 3 + d * 5 + v.y + list[2];\n}}\n"
        )


def shader(seed: int) -> str:
    writer = Writer(seed)
    functions = "".join(writer.function() for _ in range(FUNCTIONS))
    body = "".join(writer.block(2, (), together=True) for _ in range(2))
    return (
        f"{DECLARATIONS}{functions}@compute @workgroup_size(64)\n"
        "fn main(@builtin(workgroup_id) group: vec3u,\n"
        "@builtin(local_invocation_index) item: u32) {\n"
        "begin(group, item); var a = word(0); var b = word(1); var c = word(2); var d = word(3);\n"
        f"{LOCALS}{body}put4(vec4(a, b, c, d)); put4(v); put4(vec4(box.pair, 0, 0));\n"
        "for (var i = 0; i < 5; i++) { put(list[i] + 3 * box.list[i]); }\n}\n"
    )
