//! Resolves the stored tensors and waves that a wave names.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::graph::{Definition, Graph};
use crate::kernel::{Native, Source, Translation, Written};
use crate::parse::{Located, check_port_count};
use crate::{Code, Dtype, Error, HostTensor, Input, Padding, Result, TensorType, Wave, limits};

/// Where a wave's stored tensors and waves are looked up.
pub trait Library {
    /// Gives the value of a tensor that has at most [`limits::HOST_VALUE_BYTES`].
    fn tensor(&mut self, name: &str) -> Result<Input>;

    fn wave(&mut self, name: &str) -> Result<Arc<Wave>>;

    /// Pointers in errors are relative to the node's attributes.
    fn translate(&mut self, _source: &Source) -> Result<Translation> {
        Err(Error::new(Code::InvalidKernel, "kernels cannot be translated here"))
    }
}

/// A constant that a device holds, and a program reads as an operand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resident {
    Stored(String),
    Inline(HostTensor),
}

/// A wave with everything that lowering it needs. Of its large constants it has only the types.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkedWave {
    /// Callees come before their callers, so the wave itself is last.
    pub(crate) units: Vec<Unit>,
    pub(crate) residents: Vec<TensorType>,
    pub(crate) translations: Vec<Arc<Translation>>,
    pub(crate) fast_math: bool,
    ports: Arc<Ports>,
}

/// The wave, or one that it calls.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unit {
    pub name: String,
    pub definition: Arc<Definition>,
    pub constants: Vec<Constant>,
    /// For each `Call`, the place of its unit.
    pub callees: Vec<usize>,
    /// For each `Kernel`, the place of its translation.
    pub kernels: Vec<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Constant {
    Literal(HostTensor),
    Resident(usize),
}

/// The names through which a job meets a wave.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ports {
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub paddings: Vec<Padding>,
    /// Where each input is first used, if the wave does not declare them.
    pub first_uses: Option<Vec<Located<()>>>,
    /// In that case also the names that it defines, sorted.
    pub defined: Vec<Located<String>>,
}

/// What bounds the time and memory that sending and lowering a wave take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub nodes: usize,
    pub names: usize,
    pub depth: usize,
    pub literal_bytes: usize,
}

impl Size {
    /// Counts a part that stands `depth` levels down.
    pub fn add(&mut self, part: Self, depth: usize) -> Result<()> {
        self.nodes += part.nodes;
        self.names += part.names;
        self.literal_bytes += part.literal_bytes;
        self.depth = self.depth.max(depth + part.depth);
        let bounds = [
            (self.nodes, limits::WAVE_NODES, "nodes"),
            (self.names, limits::WAVE_NAMES, "mentions of names"),
            (self.depth, limits::WAVE_NESTING, "levels of If, Repeat and Call"),
            (self.literal_bytes, limits::WAVE_LITERAL_BYTES, "bytes of small constants"),
        ];
        match bounds.into_iter().find(|(count, limit, _)| count > limit) {
            Some((_, limit, what)) => {
                let detail = format!("a wave may have at most {limit} {what}");
                Err(Error::new(Code::LimitExceeded, detail).within("nodes"))
            }
            None => Ok(()),
        }
    }
}

impl Wave {
    /// Also returns the program's operands that follow the inputs. Pointers in errors are
    /// relative to the wave.
    pub fn link(&self, library: &mut dyn Library) -> Result<(LinkedWave, Vec<Resident>)> {
        let mut linker = Linker {
            library,
            units: Vec::new(),
            residents: Vec::new(),
            tensors: HashMap::new(),
            waves: HashMap::new(),
            sources: HashMap::new(),
            translations: Vec::new(),
        };
        linker.unit("", self, 0)?;
        let (residents, types) = linker.residents.into_iter().unzip();
        let (fast_math, ports) = (self.fast_math, self.ports.clone());
        let Linker { units, translations, .. } = linker;
        Ok((LinkedWave { units, residents: types, translations, fast_math, ports }, residents))
    }
}

struct Linker<'a> {
    library: &'a mut dyn Library,
    units: Vec<Unit>,
    residents: Vec<(Resident, TensorType)>,
    tensors: HashMap<String, Constant>,
    /// Each called wave's unit and whole size; `None` while it is being linked.
    waves: HashMap<String, Option<(usize, Size)>>,
    /// The place of each source's translation.
    sources: HashMap<Written, usize>,
    translations: Vec<Arc<Translation>>,
}

impl Linker<'_> {
    fn unit(&mut self, name: &str, wave: &Wave, depth: usize) -> Result<(usize, Size)> {
        Size::default().add(wave.size, depth)?;
        let mut size = wave.size;
        let mut constants = Vec::new();
        for source in &wave.constants {
            let constant = self.constant(&source.item).map_err(|error| source.point(error))?;
            if let Constant::Literal(tensor) = &constant {
                let part = Size { literal_bytes: tensor.bytes().len(), ..Size::default() };
                size.add(part, 0).map_err(|error| source.point(error))?;
            }
            constants.push(constant);
        }
        let mut callees = Vec::new();
        for call in &wave.calls {
            let (callee, nesting) = &call.item;
            let (unit, part) = self.callee(callee, depth + nesting).map_err(|e| call.point(e))?;
            size.add(part, *nesting).map_err(|error| call.point(error))?;
            callees.push(unit);
        }
        let kernels = wave.kernels.iter().map(|kernel| self.kernel(kernel, name.is_empty()));
        let kernels = kernels.collect::<Result<_>>()?;
        let (name, definition) = (name.to_owned(), wave.definition.clone());
        self.units.push(Unit { name, definition, constants, callees, kernels });
        Ok((self.units.len() - 1, size))
    }

    fn callee(&mut self, name: &str, depth: usize) -> Result<(usize, Size)> {
        if let Some(linked) = self.waves.get(name) {
            return linked.ok_or_else(|| Error::new(Code::Cycle, format!("{name:?} calls itself")));
        }
        self.waves.insert(name.to_owned(), None);
        let wave = self.library.wave(name)?;
        let linked = self.unit(name, &wave, depth).map_err(|error| inside_callee(name, error))?;
        self.waves.insert(name.to_owned(), Some(linked));
        Ok(linked)
    }

    fn kernel(&mut self, kernel: &Located<Written>, is_outermost: bool) -> Result<usize> {
        let Located { item: source, pointer } = kernel;
        if let Some(&place) = self.sources.get(source) {
            return Ok(place);
        }
        let translation = if self.translations.len() < limits::WAVE_KERNELS {
            match source {
                Written::Wgsl(source) => self.library.translate(source),
                Written::Native(kernel) => {
                    let pointer = is_outermost.then(|| pointer.clone());
                    let native = kernel.native.clone().map(|native| Native { pointer, ..native });
                    Ok(Translation { native, ..kernel.clone() })
                }
            }
        } else {
            let detail = format!("a wave has at most {} different kernels", limits::WAVE_KERNELS);
            Err(Error::new(Code::LimitExceeded, detail))
        };
        self.translations.push(Arc::new(translation.map_err(|error| {
            let within = error.pointer.unwrap_or_default();
            Error { pointer: Some(format!("{pointer}/attrs{within}")), ..error }
        })?));
        self.sources.insert(source.clone(), self.translations.len() - 1);
        Ok(self.translations.len() - 1)
    }

    fn constant(&mut self, source: &Resident) -> Result<Constant> {
        match source {
            Resident::Inline(tensor) => Ok(self.place(source, tensor.ty(), Some(tensor))),
            Resident::Stored(name) => {
                if !self.tensors.contains_key(name) {
                    let Input { ty, value } = self.library.tensor(name)?;
                    let constant = self.place(source, &ty, value.as_ref());
                    self.tensors.insert(name.clone(), constant);
                }
                Ok(self.tensors[name].clone())
            }
        }
    }

    fn place(
        &mut self,
        source: &Resident,
        ty: &TensorType,
        value: Option<&HostTensor>,
    ) -> Constant {
        if let Some(value) = value.filter(|_| ty.bytes() <= limits::HOST_VALUE_BYTES) {
            return Constant::Literal(value.clone());
        }
        self.residents.push((source.clone(), ty.clone()));
        Constant::Resident(self.residents.len() - 1)
    }
}

/// A pointer into a called wave means nothing in its caller, so it moves to the detail.
pub fn inside_callee(name: &str, error: Error) -> Error {
    let place = error.pointer.map(|pointer| format!(" at {pointer}")).unwrap_or_default();
    Error::new(error.code, format!("in wave {name:?}{place}: {}", error.detail))
}

impl LinkedWave {
    /// Its small constants, of which each sidecar that runs it has a copy.
    pub fn literal_bytes(&self) -> usize {
        let bytes = |constant: &Constant| match constant {
            Constant::Literal(tensor) => tensor.bytes().len(),
            Constant::Resident(_) => 0,
        };
        self.units.iter().flat_map(|unit| &unit.constants).map(bytes).sum()
    }

    pub(crate) fn main(&self) -> &Unit {
        &self.units[self.units.len() - 1]
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.main().definition.graph
    }

    pub(crate) fn declares_inputs(&self) -> bool {
        self.ports.first_uses.is_none()
    }

    /// The declared inputs, or else the names that the wave uses and does not define.
    pub fn input_names(&self) -> &[String] {
        &self.ports.inputs
    }

    pub fn output_names(&self) -> &[String] {
        &self.ports.outputs
    }

    pub fn paddings(&self) -> &[Padding] {
        &self.ports.paddings
    }

    /// The kernels that only a sidecar of the tenant's own may run.
    pub fn native_kernels(&self) -> impl Iterator<Item = &Native> {
        self.translations.iter().filter_map(|translation| translation.native.as_ref())
    }

    pub fn declared_dtype(&self, name: &str) -> Option<Dtype> {
        self.graph().inputs.iter().find(|input| input.name == name)?.dtype
    }

    /// For each of [`Self::input_names`], its position in `given`. Pointers in errors are
    /// relative to the job descriptor.
    pub fn order_inputs(&self, given: &[&str]) -> Result<SmallVec<[usize; 4]>> {
        check_port_count("inputs", given.len())?;
        let names = self.input_names();
        let mut order = SmallVec::from_elem(usize::MAX, names.len());
        for (position, &name) in given.iter().enumerate() {
            match names.iter().position(|known| known == name) {
                Some(input) if order[input] == usize::MAX => order[input] = position,
                Some(_) => {
                    let error = Error::new(Code::DuplicateName, format!("{name:?} is given twice"));
                    return Err(error.within(name).within("inputs"));
                }
                None => self.check_extra_input(name)?,
            }
        }
        match order.iter().position(|&position| position == usize::MAX) {
            Some(input) => Err(self.missing_input(input)),
            None => Ok(order),
        }
    }

    #[cold]
    fn check_extra_input(&self, name: &str) -> Result<()> {
        if self.declares_inputs() {
            let known = self.input_names().iter().map(String::as_str);
            let error = Error::unknown(Code::UnknownInput, "input", name, known);
            return Err(error.within(Error::excerpt(name)).within("inputs"));
        }
        let defined = &self.ports.defined;
        defined.binary_search_by(|defined| defined.item.as_str().cmp(name)).map_or(Ok(()), |at| {
            let detail = format!("{name:?} is defined twice: it is also an input of the job");
            Err(defined[at].point(Error::new(Code::DuplicateName, detail)).within("wave"))
        })
    }

    #[cold]
    fn missing_input(&self, input: usize) -> Error {
        let name = &self.ports.inputs[input];
        let Some(first_uses) = &self.ports.first_uses else {
            let detail = format!("the wave needs the input {name:?}");
            return Error::new(Code::MissingInput, detail).within("inputs");
        };
        let detail = format!("{name:?} is not an input, a constant or the output of a node");
        first_uses[input].point(Error::new(Code::UndefinedName, detail)).within("wave")
    }
}
