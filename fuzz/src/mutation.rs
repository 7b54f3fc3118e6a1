//! Changes that keep an input's syntax, so that most tries get past its parser.

use fastrand::Rng;
use serde_json::{Value, json};
use wavegate_wave::{Dtype, operators};

const NUMBERS: &str = "0 1 -1 2 -2 3 4 5 7 8 31 32 33 64 255 256 1024 65535 65536 1048576 \
    2147483647 -2147483648 4294967295 4294967296 1099511627776 9223372036854775807 \
    -9223372036854775808 18446744073709551615 0.5 -0.0 1e-40 1e38 1e300";
/// Each of a line's words can stand for any other.
const KINDRED_WORDS: [&str; 9] = [
    "f32 u32 i32 f16 f64 i64 u64 bool vec2f vec3u vec4i vec3h mat2x3f mat4x4f",
    "+ - * / % & | ^ < > << >> && || == != <= >=",
    "var let const",
    "private workgroup function storage uniform",
    "break continue return discard workgroupBarrier() storageBarrier()",
    "if while",
    "min max pow step dot cross distance reflect atan2 ldexp subgroupShuffle",
    "abs sign sqrt length normalize transpose modf frexp countOneBits all subgroupAdd",
    "atomicAdd atomicSub atomicMax atomicXor atomicExchange atomicStore",
];

/// Rewrites the first `size` bytes of the buffer, and gives their new count. `None` leaves this
/// try to the fuzzer's own mutations.
pub fn mutate(
    change: fn(&str, &mut Rng) -> Option<String>,
    (buffer, size, most): (&mut [u8], usize, usize),
    seed: u32,
) -> Option<usize> {
    let mut random = Rng::with_seed(seed.into());
    let text = str::from_utf8(&buffer[..size]).ok().filter(|_| random.u8(..4) > 0)?;
    let changed = change(text, &mut random).filter(|changed| changed.len() <= most)?;
    buffer[..changed.len()].copy_from_slice(changed.as_bytes());
    Some(changed.len())
}

fn word_of<'a>(words: &'a str, random: &mut Rng) -> Option<&'a str> {
    random.choice(Vec::from_iter(words.split(' ')))
}

/// Changes one value of a document.
pub fn json(text: &str, random: &mut Rng) -> Option<String> {
    let mut document: Value = serde_json::from_str(text).ok()?;
    let mut pointers = Vec::new();
    list_pointers(&document, String::new(), &mut pointers);
    let other = document.pointer(random.choice(&pointers)?)?.clone();
    match (document.pointer_mut(random.choice(&pointers)?)?, random.u8(..8)) {
        (value, 0) => *value = other,
        (value @ Value::Number(_), _) => *value = word_of(NUMBERS, random)?.parse().ok()?,
        (Value::String(name), _) if operators::all().iter().any(|it| it.name == name) => {
            random.choice(operators::all())?.name.clone_into(name);
        }
        (value @ Value::String(_), 1..5) => *value = json!(random.choice(Dtype::ALL)),
        (Value::String(name), _) => {
            word_of("n n+1 ceil(n/16) n*n NaN ", random)?.clone_into(name);
        }
        (Value::Array(items), 1..4) => _ = items.pop(),
        (Value::Array(items), 4) => random.shuffle(items),
        (Value::Array(items), _) => items.push(items.last().cloned().unwrap_or(json!(1))),
        (Value::Object(fields), _) => {
            let key = random.choice(fields.keys())?.clone();
            fields.remove(&key);
        }
        (value, _) => *value = json!(random.bool()),
    }
    Some(document.to_string())
}

fn list_pointers(value: &Value, pointer: String, all: &mut Vec<String>) {
    // The numbers of a long tensor would crowd out everything else.
    for (at, item) in value.as_array().into_iter().flatten().enumerate().take(8) {
        list_pointers(item, format!("{pointer}/{at}"), all);
    }
    for (key, item) in value.as_object().into_iter().flatten() {
        list_pointers(item, format!("{pointer}/{key}"), all);
    }
    all.push(pointer);
}

/// Changes one word or line of a program.
pub fn tokens(text: &str, random: &mut Rng) -> Option<String> {
    if random.u8(..4) == 0 {
        let mut lines = Vec::from_iter(text.split_inclusive('\n'));
        let [from, to] = [(); 2].map(|()| random.choice(0..lines.len()));
        match random.bool() {
            true => lines.insert(to?, lines[from?]),
            false => _ = lines.remove(from?),
        }
        return Some(lines.concat());
    }
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_<>&|=".contains(byte);
    let mut words = Vec::from_iter(text.as_bytes().chunk_by(|a, b| is_word(a) && is_word(b)));
    let kin = |word: &[u8]| match word[0] {
        b'0'..=b'9' => Some(NUMBERS),
        _ => KINDRED_WORDS.into_iter().find(|line| line.split(' ').any(|it| it.as_bytes() == word)),
    };
    let places = Vec::from_iter((0..words.len()).filter(|&at| kin(words[at]).is_some()));
    let at = random.choice(places)?;
    words[at] = word_of(kin(words[at])?, random)?.as_bytes();
    String::from_utf8(words.concat()).ok()
}
