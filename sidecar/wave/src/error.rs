use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::limits;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The stable name of a kind of failure. `docs/errors.md` lists them for users.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
    schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Code {
    // The request.
    BadJson,
    BadRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    Conflict,
    PreconditionFailed,
    BodyTooLarge,
    UnsupportedMediaType,
    QuotaExceeded,
    Overloaded,
    ShuttingDown,
    // The descriptor and its tensors.
    UnknownField,
    DuplicateField,
    MissingField,
    InvalidField,
    InvalidName,
    InvalidValue,
    DataLength,
    SizeOverflow,
    LimitExceeded,
    // The contract.
    UnknownOperator,
    UnknownAttribute,
    InvalidAttribute,
    WrongArity,
    UndefinedName,
    DuplicateName,
    Cycle,
    MissingInput,
    UnknownInput,
    DtypeMismatch,
    RankMismatch,
    ShapeMismatch,
    NotKnownOnHost,
    MemoryLimit,
    DeviceUnavailable,
    CandidateUnavailable,
    InvalidKernel,
    InvalidModel,
    // The run.
    IndexOutOfRange,
    EnqueueOverflow,
    KernelFailed,
    DeadlineExceeded,
    TensorLost,
    Quarantined,
    InvalidModule,
    GuestFailed,
    GuestTrap,
    GuestMemory,
    // The service's own faults.
    DeviceFailed,
    StorageFailed,
    StorageFull,
}

/// Why something was refused or failed, in the form that reaches the user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub code: Code,
    pub detail: String,
    /// A JSON pointer (RFC 6901) to the offending place, built from the inside out.
    pub pointer: Option<String>,
}

impl Error {
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        Self { code, detail: detail.into(), pointer: None }
    }

    /// An error about a name that is not among `known`, which suggests the nearest one. A long
    /// list is searched only in part, since a small request can ask for this.
    pub fn unknown<'a>(
        code: Code,
        kind: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let name = Self::excerpt(name);
        let lowercase = name.to_lowercase();
        let distance = |known: &&str| strsim::osa_distance(&lowercase, &known.to_lowercase());
        let mut steps = 0;
        let compared = known.into_iter().take_while(|known| {
            let may_go_on = steps < limits::SUGGESTION_STEPS;
            steps += (name.len() + 1) * (known.len() + 1);
            may_go_on
        });
        let hint = match compared.min_by_key(distance) {
            Some(nearest) => format!("the nearest known name is {nearest:?}"),
            None => "there are none here".to_owned(),
        };
        Self::new(code, format!("unknown {kind} {name:?}; {hint}"))
    }

    /// As much of a user's text as a message should repeat.
    pub fn excerpt(text: &str) -> &str {
        &text[..text.floor_char_boundary(limits::NAME_BYTES)]
    }

    /// Places the error under one more key or index.
    #[must_use]
    pub fn within(mut self, segment: impl Display) -> Self {
        let segment = segment.to_string().replace('~', "~0").replace('/', "~1");
        self.pointer = Some(format!("/{segment}{}", self.pointer.unwrap_or_default()));
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.detail)?;
        self.pointer.iter().try_for_each(|pointer| write!(f, " (at {pointer})"))
    }
}

impl std::error::Error for Error {}
