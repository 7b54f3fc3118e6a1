//! From text to a valid module for each entry point, by naga.

use std::error::Error as _;

use naga::back::pipeline_constants::{PipelineConstantError, process_overrides};
use naga::front::wgsl::ParseError;
use naga::valid::{Capabilities, ModuleInfo, ValidationError, ValidationFlags, Validator};
use naga::{Module, ShaderStage, WithSpan};
use wavegate_wave::kernel::Source;
use wavegate_wave::{Code, Error, Result};

use crate::problem::{PREAMBLE, Problem};
use crate::queue;
use crate::sizes::Trial;

/// Textures and the like pass validation, and are refused only where a kernel uses them.
const CAPABILITIES: Capabilities = Capabilities::FLOAT64
    .union(Capabilities::SHADER_INT64)
    .union(Capabilities::SHADER_FLOAT16)
    .union(Capabilities::SUBGROUP)
    .union(Capabilities::CUBE_ARRAY_TEXTURES)
    .union(Capabilities::MULTISAMPLED_SHADING);

/// The one subgroup function that naga lacks.
const ELECT: &str = "\nfn subgroupElect() -> bool { return subgroupExclusiveAdd(1u) == 0u; }";

pub struct Front<'s> {
    source: &'s Source,
    module: Module,
    info: ModuleInfo,
}

impl<'s> Front<'s> {
    pub fn new(source: &'s Source) -> Result<Self> {
        let text = &source.text;
        let elects = text.contains("subgroupElect") && !text.contains("fn subgroupElect");
        let elect = if elects { ELECT } else { "" };
        let whole = [PREAMBLE, text, elect, &queue::declarations(&source.children)?].concat();
        if let Some(trial) = Trial::new(&whole)
            && let Err(error) = parse(trial.text.clone())
        {
            let problem = trial.blame(&error).map(|problem| problem.locate(text));
            return Err(problem.unwrap_or_else(|| unparsed(&error, text)));
        }
        let module = parse(whole).map_err(|error| unparsed(&error, text))?;
        if !source.children.is_empty() {
            queue::check_declarations(&module).map_err(|problem| problem.locate(text))?;
        }
        let info = Validator::new(ValidationFlags::all(), CAPABILITIES).validate(&module);
        Ok(Self { source, info: info.map_err(|error| invalid(&error, &source.text))?, module })
    }

    /// A module whose only entry point is this one, with its overrides replaced by their values.
    /// An error about the name has no pointer.
    pub fn entry_point(&self, name: Option<&str>) -> Result<(Module, ModuleInfo)> {
        let compute = self.module.entry_points.iter().filter(|e| e.stage == ShaderStage::Compute);
        let names: Vec<_> = compute.map(|entry| entry.name.as_str()).collect();
        let name = match (name, &names[..]) {
            (None, &[only]) => only,
            (name, _) => name.unwrap_or("main"),
        };
        if !names.contains(&name) {
            return Err(Error::unknown(Code::InvalidKernel, "compute entry point", name, names));
        }
        let values = self.source.overrides.iter();
        let values = values.map(|(name, value)| (name.clone(), value.to_f64())).collect();
        let entry = Some((ShaderStage::Compute, name));
        match process_overrides(&self.module, &self.info, entry, &values) {
            Ok((module, info)) => Ok((module.into_owned(), info.into_owned())),
            Err(PipelineConstantError::ValidationError(error)) => {
                Err(invalid(&error, &self.source.text))
            }
            Err(error) => {
                let detail = Error::excerpt(&error.to_string()).to_owned();
                Err(Error::new(Code::InvalidKernel, detail).within("overrides"))
            }
        }
    }
}

/// naga has the subgroup operations, but not the directive that WGSL asks for with them. So that
/// becomes one that is harmless, in as many bytes.
fn parse(mut text: String) -> Result<Module, ParseError> {
    naga::front::wgsl::parse_str(&text).or_else(|error| {
        let span = error.labels().next().and_then(|(span, _)| span.to_range());
        let is_directive = error.message().contains("enable-extension");
        match span.filter(|span| is_directive && text.get(span.clone()) == Some("subgroups")) {
            Some(span) => text.replace_range(span, "f16      "),
            None => return Err(error),
        }
        naga::front::wgsl::parse_str(&text)
    })
}

fn unparsed(error: &ParseError, text: &str) -> Error {
    let is_own = |span: &naga::Span| {
        span.to_range().is_some_and(|span| span.start <= PREAMBLE.len() + text.len())
    };
    let span = error.labels().map(|(span, _)| span).find(is_own).unwrap_or_default();
    let parts: Vec<_> = [error.message()].into_iter().chain(error.notes()).collect();
    Problem::new(span, parts.join("; ")).locate(text)
}

fn invalid(error: &WithSpan<ValidationError>, text: &str) -> Error {
    let causes = std::iter::successors(error.as_inner().source(), |&cause| cause.source());
    let causes: Vec<_> = causes.map(ToString::to_string).collect();
    let message = if causes.is_empty() { error.to_string() } else { causes.join(": ") };
    let innermost = error.spans().last().map(|(span, _)| *span).unwrap_or_default();
    Problem::new(innermost, message).locate(text)
}
