//! naga's types as lists of scalars, and where those lie in memory.

use naga::{ArraySize, Handle, Module, ScalarKind, Type, TypeInner};
use wavegate_wave::Dtype;

pub struct Types<'m> {
    module: &'m Module,
    /// For each type, how many scalars it has. A runtime-sized array counts one element.
    counts: Vec<usize>,
}

/// Scalars that lie side by side: one alone, a vector, or a matrix's column.
#[derive(Clone, Copy)]
pub struct Run {
    pub offset: usize,
    pub dtype: Dtype,
    pub count: usize,
}

/// The equal elements of a vector, a matrix or an array.
pub struct Elements {
    /// `None` in a runtime-sized array.
    pub count: Option<usize>,
    pub stride: usize,
    pub scalars: usize,
}

pub fn dtype(scalar: naga::Scalar) -> Dtype {
    match (scalar.kind, scalar.width) {
        (ScalarKind::Bool, _) => Dtype::Bool,
        (ScalarKind::Sint, 4) => Dtype::I32,
        (ScalarKind::Sint, 8) => Dtype::I64,
        (ScalarKind::Uint, 4) => Dtype::U32,
        (ScalarKind::Uint, 8) => Dtype::U64,
        (ScalarKind::Float, 2) => Dtype::F16,
        (ScalarKind::Float, 4) => Dtype::F32,
        (ScalarKind::Float, 8) => Dtype::F64,
        _ => unreachable!("validation allows no {scalar:?}"),
    }
}

impl<'m> Types<'m> {
    pub fn new(module: &'m Module) -> Self {
        let mut types = Self { module, counts: Vec::new() };
        for (_, ty) in module.types.iter() {
            types.counts.push(types.count(&ty.inner));
        }
        types
    }

    pub fn get(&self, ty: Handle<Type>) -> &'m TypeInner {
        &self.module.types[ty].inner
    }

    pub fn bytes(&self, ty: &TypeInner) -> usize {
        ty.size(self.module.to_ctx()) as usize
    }

    pub fn count(&self, ty: &TypeInner) -> usize {
        match (ty, self.elements(ty)) {
            (_, Some(Elements { count, scalars, .. })) => count.unwrap_or(1) * scalars,
            (TypeInner::Struct { members, .. }, _) => self.member(ty, members.len()),
            _ => 1,
        }
    }

    /// How many scalars come before a struct's member.
    pub fn member(&self, ty: &TypeInner, index: usize) -> usize {
        let TypeInner::Struct { members, .. } = ty else { unreachable!("{ty:?} has no members") };
        members[..index].iter().map(|member| self.counts[member.ty.index()]).sum()
    }

    pub fn elements(&self, ty: &TypeInner) -> Option<Elements> {
        let (count, stride, scalars) = match *ty {
            TypeInner::Vector { size, scalar } => (Some(size as usize), scalar.width.into(), 1),
            TypeInner::Matrix { columns, rows, scalar } => {
                let stride = (rows as usize).next_power_of_two() * usize::from(scalar.width);
                (Some(columns as usize), stride, rows as usize)
            }
            TypeInner::Array { base, size, stride } => {
                let count = match size {
                    ArraySize::Dynamic => None,
                    _ => Some(self.bytes(ty) / stride as usize),
                };
                (count, stride as usize, self.counts[base.index()])
            }
            _ => return None,
        };
        Some(Elements { count, stride, scalars })
    }

    /// In the order of the type's scalars. A runtime-sized array counts one element.
    pub fn runs(&self, ty: &TypeInner) -> Vec<Run> {
        let mut runs = Vec::new();
        self.add_runs(ty, 0, &mut runs);
        runs
    }

    fn add_runs(&self, ty: &TypeInner, offset: usize, runs: &mut Vec<Run>) {
        let run = |offset, scalar, count| Run { offset, dtype: dtype(scalar), count };
        let starts =
            self.elements(ty).into_iter().flat_map(|Elements { count, stride, .. }| {
                (0..count.unwrap_or(1)).map(move |index| offset + index * stride)
            });
        match *ty {
            TypeInner::Scalar(scalar) | TypeInner::Atomic(scalar) => {
                runs.push(run(offset, scalar, 1))
            }
            TypeInner::Vector { size, scalar } => runs.push(run(offset, scalar, size as usize)),
            TypeInner::Matrix { rows, scalar, .. } => {
                runs.extend(starts.map(|start| run(start, scalar, rows as usize)));
            }
            TypeInner::Array { base, .. } => {
                starts.for_each(|start| self.add_runs(self.get(base), start, runs));
            }
            TypeInner::Struct { ref members, .. } => members.iter().for_each(|member| {
                self.add_runs(self.get(member.ty), offset + member.offset as usize, runs);
            }),
            _ => unreachable!("{ty:?} is not data"),
        }
    }

    /// The dtype of each scalar.
    pub fn dtypes(&self, ty: &TypeInner) -> impl Iterator<Item = Dtype> + use<> {
        self.runs(ty).into_iter().flat_map(|run| std::iter::repeat_n(run.dtype, run.count))
    }

    pub fn has_array(&self, ty: &TypeInner) -> bool {
        match ty {
            TypeInner::Struct { members, .. } => {
                members.iter().any(|member| self.has_array(self.get(member.ty)))
            }
            _ => matches!(ty, TypeInner::Array { .. }),
        }
    }

    /// The offset and the stride of the runtime-sized array that a type ends with.
    pub fn tail(&self, ty: &TypeInner) -> Option<(usize, usize)> {
        match ty {
            TypeInner::Array { size: ArraySize::Dynamic, stride, .. } => {
                Some((0, *stride as usize))
            }
            TypeInner::Struct { members, .. } => {
                let last = members.last()?;
                let (offset, stride) = self.tail(self.get(last.ty))?;
                Some((last.offset as usize + offset, stride))
            }
            _ => None,
        }
    }

    /// The dtype of all the type's scalars, if they have just one.
    pub fn sole_dtype(&self, ty: &TypeInner) -> Option<Dtype> {
        match ty {
            TypeInner::Array { base, .. } => self.sole_dtype(self.get(*base)),
            TypeInner::Struct { members, .. } => {
                let dtypes = members.iter().map(|member| self.sole_dtype(self.get(member.ty)));
                dtypes.reduce(|all, one| all.filter(|_| all == one))?
            }
            _ => ty.scalar().map(dtype),
        }
    }
}
