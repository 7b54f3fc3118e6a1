//! Text from distilgpt2, a token at a time. The keys and values of earlier tokens stay on the device.

use kitoken::Kitoken;
use serde::{Deserialize, Serialize};
use wavegate_guest::{Error, Operand, Result, Tensor, apply, evaluate, job, ops};

wavegate_guest::entry!(run);

const LAYERS: usize = 6;
const HEADS: i64 = 12;
const HEAD_SIZE: i64 = 64;
const MOST_POSITIONS: usize = 1024;
const END_OF_TEXT: u32 = 50256;
/// The likeliest tokens, among which the next is drawn.
const CHOICES: i64 = 40;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Args {
    prompt: Prompt,
    max_tokens: usize,
    /// At 0 the likeliest token is always taken.
    #[serde(default)]
    temperature: f32,
    #[serde(default)]
    seed: u64,
}

/// A caller who sends tokens gets only tokens back.
#[derive(Deserialize)]
#[serde(untagged)]
enum Prompt {
    Text(String),
    Tokens(Vec<u32>),
}

#[derive(Default, Serialize)]
struct Generated {
    tokens: Vec<u32>,
    text: String,
}

fn run(Args { prompt, max_tokens, temperature, seed }: Args) -> Result<Generated> {
    let (mut unread, tokenizer) = match prompt {
        Prompt::Tokens(tokens) => (tokens, None),
        Prompt::Text(text) => {
            let definition = Tensor::stored("distilgpt2/tokenizer")?.to_bytes()?;
            let tokenizer = Kitoken::from_tokenizers_slice(&definition).map_err(failed)?;
            (tokenizer.encode(text, false).map_err(failed)?, Some(tokenizer))
        }
    };
    let positions = unread.len().saturating_add(max_tokens);
    if unread.is_empty() || positions > MOST_POSITIONS {
        return Err(failed(format!("give a prompt, and at most {MOST_POSITIONS} tokens in all")));
    }
    let (mut model, mut random) = (Model::new(positions), fastrand::Rng::with_seed(seed));
    let (mut all, mut bytes) = (Generated::default(), Vec::new());
    while all.tokens.len() < max_tokens && all.tokens.last() != Some(&END_OF_TEXT) {
        let token = draw(&model.step(&unread)?, temperature, random.f32());
        if let Some(tokenizer) = &tokenizer {
            bytes.extend(tokenizer.decode([token], false).map_err(failed)?);
        }
        let piece = Generated { tokens: vec![token], text: take_characters(&mut bytes) };
        job::emit(&piece)?;
        all.tokens.push(token);
        all.text += &piece.text;
        unread = piece.tokens;
    }
    Ok(all)
}

struct Model {
    caches: Vec<Tensor>,
    position: i64,
}

impl Model {
    /// The caches have one size from the start, so every step after the prompt is the same wave.
    fn new(positions: usize) -> Self {
        let shape = [1, HEADS, positions.next_power_of_two() as i64, HEAD_SIZE];
        Self {
            caches: (0..2 * LAYERS).map(|_| ops::constant_of_shape(shape)).collect(),
            position: 0,
        }
    }

    /// Reads more tokens, and gives the likeliest next ones with their logits, best first.
    fn step(&mut self, tokens: &[u32]) -> Result<Vec<(i64, f32)>> {
        let ids = Vec::from_iter(tokens.iter().map(|&token| i64::from(token)));
        let positions = Vec::from_iter((self.position..).take(ids.len()));
        self.position += ids.len() as i64;
        let given = [Tensor::new(&[1, ids.len()], &ids)?, Tensor::new(&[ids.len()], &positions)?];
        // Once the guest holds no old cache, the device updates each in place.
        let inputs =
            Vec::from_iter(given.into_iter().chain(self.caches.drain(..)).map(Operand::from));
        self.caches = apply("Call", &inputs, &[("wave", "distilgpt2".into())], 1 + 2 * LAYERS)?;
        drop(inputs);
        let (logits, choices) = ops::topk(self.caches.remove(0), [CHOICES]);
        evaluate(&Vec::from_iter(self.caches.iter().chain([&logits, &choices])))?;
        Ok(choices.to_vec()?.into_iter().zip(logits.to_vec()?).collect())
    }
}

/// `chance` is uniform between 0 and 1.
fn draw(choices: &[(i64, f32)], temperature: f32, chance: f32) -> u32 {
    let weight = |logit: f32| ((logit - choices[0].1) / temperature.max(f32::MIN_POSITIVE)).exp();
    let mut left = chance * choices.iter().map(|choice| weight(choice.1)).sum::<f32>();
    let drawn = choices.iter().find(|choice| {
        left -= weight(choice.1);
        left < 0.0
    });
    drawn.unwrap_or(&choices[0]).0 as u32
}

/// A token may end inside a character, whose first bytes then wait for the rest.
fn take_characters(bytes: &mut Vec<u8>) -> String {
    let whole = match str::from_utf8(bytes) {
        Err(error) if error.error_len().is_none() => error.valid_up_to(),
        _ => bytes.len(),
    };
    String::from_utf8_lossy(&Vec::from_iter(bytes.drain(..whole))).into_owned()
}

fn failed(cause: impl ToString) -> Error {
    Error::new(cause.to_string())
}
