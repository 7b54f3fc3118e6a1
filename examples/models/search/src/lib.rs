//! Semantic search: from a text, through all-MiniLM-L6-v2, to the nearest texts of a stored corpus.

use kitoken::Kitoken;
use serde::{Deserialize, Serialize};
use wavegate_guest::{Dtype, Error, Result, Tensor, Wave, evaluate, job, ops};

wavegate_guest::entry!(run);

/// The tokens around every text, and how many the model was trained to read.
const START: i64 = 101;
const END: i64 = 102;
const MOST_TOKENS: usize = 256;
/// Texts that are embedded at once.
const BATCH: usize = 64;
const MATCHES: u64 = 10;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Args {
    /// Gives the outputs `vectors` and `texts`, for the job to store.
    Index(Vec<String>),
    Query(String),
}

#[derive(Serialize)]
struct Match {
    text: String,
    score: f32,
}

fn run(args: Args) -> Result<Option<Vec<Match>>> {
    let definition = Tensor::stored("minilm/tokenizer")?.to_bytes()?;
    let tokenizer = Kitoken::from_tokenizers_slice(&definition).map_err(failed)?;
    match args {
        Args::Index(texts) => index(&tokenizer, &texts).map(|()| None),
        Args::Query(text) => search(&embed(&tokenizer, &[text])?).map(Some),
    }
}

fn index(tokenizer: &Kitoken, texts: &[String]) -> Result<()> {
    let mut vectors = Vec::new();
    for batch in texts.chunks(BATCH) {
        vectors.extend(embed(tokenizer, batch)?.to_vec::<f32>()?);
    }
    let width =
        vectors.len().checked_div(texts.len()).ok_or_else(|| failed("there are no texts"))?;
    job::output("vectors", &Tensor::new(&[texts.len(), width], &vectors)?)?;
    job::output(
        "texts",
        &matrix(&Vec::from_iter(texts.iter().map(|text| text.clone().into_bytes())))?,
    )
}

/// The corpus stays on the device. Only the best rows come back.
fn search(query: &Tensor) -> Result<Vec<Match>> {
    let vectors = Tensor::stored("corpus/vectors")?;
    let count = vectors.shape()?[0].min(MATCHES) as usize;
    let scores = ops::Gemm::default().trans_b(true).apply(query, &vectors);
    let (scores, rows) = ops::topk(&scores, [count as i64]);
    let texts = ops::gather(&Tensor::stored("corpus/texts")?, &rows);
    evaluate(&[&scores, &texts])?;
    let bytes = texts.to_bytes()?;
    let text = |row| String::from_utf8_lossy(row).trim_end_matches('\0').to_owned();
    let found = bytes.chunks(bytes.len() / count).zip(scores.to_vec()?);
    Ok(found.map(|(row, score)| Match { text: text(row), score }).collect())
}

/// For each text, the mean of its tokens' vectors, scaled to length 1.
fn embed(tokenizer: &Kitoken, texts: &[String]) -> Result<Tensor> {
    let encode = |text| {
        let words = tokenizer.encode(text, false).map_err(failed)?.into_iter().map(i64::from);
        Ok([START].into_iter().chain(words.take(MOST_TOKENS - 2)).chain([END]).collect())
    };
    let ids: Vec<Vec<i64>> = texts.iter().map(encode).collect::<Result<_>>()?;
    let all = |value: i64| matrix(&Vec::from_iter(ids.iter().map(|row| vec![value; row.len()])));
    let (ids, mask, types) = (matrix(&ids)?, all(1)?, all(0)?);
    let inputs = [("input_ids", &ids), ("attention_mask", &mask), ("token_type_ids", &types)];
    let hidden = Wave::stored("minilm")?.run(&inputs)?.take("last_hidden_state")?;
    let sums = ops::matmul(ops::unsqueeze(ops::cast(&mask, Dtype::F32), [1]), &hidden);
    ops::lp_normalization(ops::flatten(sums)).checked()
}

/// Fills short rows with zeros, up to a multiple of 16, so that few shapes ever come up.
fn matrix<T: wavegate_guest::Element + Default>(rows: &[Vec<T>]) -> Result<Tensor> {
    let width = rows.iter().map(Vec::len).fold(1, usize::max).next_multiple_of(16);
    let filled =
        rows.iter().flat_map(|row| (0..width).map(|at| row.get(at).copied().unwrap_or_default()));
    Tensor::new(&[rows.len(), width], &Vec::from_iter(filled))
}

fn failed(cause: impl ToString) -> Error {
    Error::new(cause.to_string())
}
