//! Bounds the memory that a model takes. Two bytes of a file can decode to hundreds, so the file
//! is measured before it is decoded.

use bytes::Bytes;
use prost::Message;
use wavegate_wave::{Code, Error, Result, limits};

use crate::{invalid, proto};

/// No less than any struct of `proto.rs`, and than any other field, takes before its contents.
const MESSAGE_BYTES: usize = 320;
const FIELD_BYTES: usize = 32;
/// A graph in an attribute of a node is three levels down.
const MESSAGE_DEPTH: usize = 3 * limits::WAVE_NESTING + 8;

/// How the files start that are often taken for models.
const MISTAKES: [(&[u8], &str); 2] = [
    (b"version https://git-lfs", "it is a Git LFS pointer, which `git lfs pull` replaces with one"),
    (b"PK\x03\x04", "it is a zip archive, as PyTorch's checkpoints are: export it to ONNX"),
];

#[derive(Default)]
pub struct Budget {
    spent_bytes: usize,
}

/// What a field with a length becomes.
#[derive(Clone, Copy)]
enum Field {
    /// Nothing, or a slice of the file.
    Free,
    Text,
    Numbers,
    Message(Kind),
}

#[derive(Clone, Copy)]
enum Kind {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    Port,
    Type,
    TensorType,
    Shape,
    Attachment,
    /// Of strings and single numbers.
    Plain,
}

impl Kind {
    fn field(self, tag: usize) -> Field {
        use Kind::*;
        Field::Message(match (self, tag) {
            (Model, 7) | (Attribute, 6) => Graph,
            (Model, 25) => Function,
            (Model, 1000) => Attachment,
            (Function, 7) | (Graph, 1) => Node,
            (Function, 11) | (Node, 5) => Attribute,
            (Graph, 5) | (Attribute, 5) => Tensor,
            (Graph, 11 | 12) => Port,
            (Port, 2) => Type,
            (Type, 1) => TensorType,
            (TensorType, 2) => Shape,
            (Model, 8 | 14) | (Function, 9) | (Tensor, 13) | (Shape, 1) => Plain,
            (Attribute, 7 | 8) | (Tensor, 1) => return Field::Numbers,
            (Function, 1 | 4 | 5 | 10 | 13)
            | (Node, 1..=4 | 7 | 8)
            | (Attribute, 1 | 4 | 9 | 21)
            | (Tensor, 8)
            | (Port | Attachment, 1)
            | (Plain, _) => return Field::Text,
            _ => return Field::Free,
        })
    }
}

impl Budget {
    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent_bytes = self.spent_bytes.saturating_add(bytes);
        if self.spent_bytes > limits::MODEL_GRAPH_BYTES {
            let limit = limits::MODEL_GRAPH_BYTES;
            let detail = format!("the model takes over {limit} bytes, not counting raw weights");
            return Err(Error::new(Code::LimitExceeded, detail));
        }
        Ok(())
    }

    pub fn decode(&mut self, file: Bytes) -> Result<proto::Model> {
        if let Some((_, what)) = MISTAKES.iter().find(|(start, _)| file.starts_with(start)) {
            return Err(malformed(what));
        }
        self.measure(&file, Kind::Model, MESSAGE_DEPTH)?;
        proto::Model::decode(file).map_err(|error| malformed(&error.to_string()))
    }

    fn measure(&mut self, mut rest: &[u8], kind: Kind, depth: usize) -> Result<()> {
        let depth = depth.checked_sub(1).ok_or_else(|| invalid("its graphs nest too deeply"))?;
        while !rest.is_empty() {
            let key = varint(&mut rest)? as usize;
            let length = match key & 7 {
                0 => varint(&mut rest).map(|_| 0)?,
                1 => 8,
                2 => varint(&mut rest)? as usize,
                5 => 4,
                _ => return Err(malformed("it is not a protocol buffer")),
            };
            let content = rest.split_off(..length).ok_or_else(|| malformed("it is cut short"))?;
            self.spend(FIELD_BYTES)?;
            match kind.field(key >> 3) {
                Field::Free => {}
                Field::Text => self.spend(length)?,
                Field::Numbers => self.spend(length.saturating_mul(size_of::<i64>()))?,
                Field::Message(kind) => {
                    self.spend(MESSAGE_BYTES)?;
                    self.measure(content, kind, depth)?;
                }
            }
        }
        Ok(())
    }
}

pub fn varint(rest: &mut &[u8]) -> Result<u64> {
    prost::encoding::decode_varint(rest).map_err(|_| malformed("a number in it is broken"))
}

fn malformed(cause: &str) -> Error {
    invalid(format!("this is not an ONNX model: {cause}"))
}
