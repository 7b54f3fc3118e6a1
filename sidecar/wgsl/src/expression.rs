//! Evaluates expressions to their scalars.
//!
//! Arithmetic on `f16` is done in `f32`, and rounded at the end of each operator or function.

use naga::proc::TypeResolution;
use naga::{Expression, Handle, Literal, RelationalFunction, Span, Type, TypeInner};
use wavegate_compiler::ir::Val;
use wavegate_compiler::shader::Storage;
use wavegate_wave::{Dtype, Scalar};

use crate::function::{Data, Frame, Item};
use crate::place::{Place, Sharing};
use crate::problem::{Problem, Result};
use crate::unit::Unit;
use crate::{bits, math, operators, types};

/// A value of up to this many scalars is indexed by selecting, and a larger one through memory.
const SELECTED_SCALARS: usize = 16;

impl<'b> Unit<'_, 'b> {
    pub fn zeros(&self, ty: Handle<Type>) -> Result<Data<'b>> {
        let ty = self.types.get(ty);
        self.draft.spend(self.types.count(ty))?;
        Ok(self.types.dtypes(ty).map(|dtype| self.draft.builder.zero(dtype)).collect())
    }

    /// One of the module's own expressions, which naga has evaluated.
    pub fn constant(&self, handle: Handle<Expression>) -> Result<Data<'b>> {
        self.construct(&self.module.global_expressions[handle], &|part| self.constant(part))
    }

    /// The expressions that a constant can be made of.
    fn construct(
        &self,
        expression: &Expression,
        part: &dyn Fn(Handle<Expression>) -> Result<Data<'b>>,
    ) -> Result<Data<'b>> {
        match *expression {
            Expression::Literal(value) => Ok([self.draft.builder.constant(literal(value))].into()),
            Expression::Constant(constant) => self.constant(self.module.constants[constant].init),
            Expression::ZeroValue(ty) => self.zeros(ty),
            Expression::Splat { size, value } => Ok(part(value)?.repeat(size as usize).into()),
            Expression::Compose { ty, ref components } => {
                self.draft.spend(self.types.count(self.types.get(ty)))?;
                let parts = components.iter().map(|&component| part(component));
                Ok(parts.collect::<Result<Vec<_>>>()?.concat().into())
            }
            _ => Err(Problem::unsupported(Span::UNDEFINED)),
        }
    }
}

fn literal(literal: Literal) -> Scalar {
    let bits = match literal {
        Literal::Bool(value) => value.into(),
        Literal::F16(value) => value.to_bits().into(),
        Literal::F32(value) => value.to_bits().into(),
        Literal::F64(value) | Literal::AbstractFloat(value) => value.to_bits(),
        Literal::U16(value) => value.into(),
        Literal::U32(value) => value.into(),
        Literal::U64(value) => value,
        Literal::I16(value) => value as u64,
        Literal::I32(value) => value as u64,
        Literal::I64(value) | Literal::AbstractInt(value) => value as u64,
    };
    Scalar::from_bits(types::dtype(literal.scalar()), bits)
}

impl<'m, 'b> Frame<'m, 'b> {
    pub fn item(&self, handle: Handle<Expression>) -> Result<Item<'b>> {
        self.items[handle.index()].clone().map_or_else(|| self.evaluate(handle), Ok)
    }

    pub fn data(&self, handle: Handle<Expression>) -> Result<Data<'b>> {
        match self.item(handle)? {
            Item::Data(data) => self.unit.draft.spend(data.len()).map(|()| data),
            Item::Pointer(_) => unreachable!("validation allows no pointer here"),
        }
    }

    pub fn place(&self, handle: Handle<Expression>) -> Result<Place<'b>> {
        match self.item(handle)? {
            Item::Pointer(place) => Ok(place),
            Item::Data(_) => unreachable!("validation asks for a pointer here"),
        }
    }

    /// An operand of arithmetic.
    pub fn widened(&self, handle: Handle<Expression>) -> Result<Vec<Val<'b>>> {
        Ok(self.data(handle)?.iter().map(|value| value.cast(value.dtype().widened())).collect())
    }

    /// The result of arithmetic, as the expression's own type.
    pub fn narrowed(&self, handle: Handle<Expression>, values: Vec<Val<'b>>) -> Vec<Val<'b>> {
        let dtypes = self.unit.types.dtypes(self.ty(handle));
        values.into_iter().zip(dtypes).map(|(value, dtype)| value.cast(dtype)).collect()
    }

    fn ty(&self, handle: Handle<Expression>) -> &'m TypeInner {
        self.info[handle].ty.inner_with(&self.unit.module.types)
    }

    pub fn pointee(&self, pointer: Handle<Expression>) -> TypeInner {
        let base = self.ty(pointer).pointer_base_type().expect("it is a pointer");
        base.inner_with(&self.unit.module.types).clone()
    }

    pub fn evaluate(&self, handle: Handle<Expression>) -> Result<Item<'b>> {
        let builder = self.unit.draft.builder;
        let item = match self.function.expressions[handle] {
            Expression::FunctionArgument(at) => Ok(self.arguments[at as usize].clone()),
            Expression::LocalVariable(local) => {
                Ok(Item::Pointer(self.locals[local.index()].clone()))
            }
            // A pointer that nothing goes through does not make its variable a used one.
            Expression::GlobalVariable(global) => Ok(Item::Pointer(
                self.unit.globals.get(&global).cloned().unwrap_or(Place::nowhere()),
            )),
            Expression::AccessIndex { base, index } => {
                self.part(handle, base, builder.word(index as usize))
            }
            Expression::Access { base, index } => {
                self.part(handle, base, operators::index(self.data(index)?[0]))
            }
            _ => self.compute(handle).map(|values| Item::Data(values.into())),
        };
        item.map_err(|problem| problem.or_at(self.function.expressions.get_span(handle)))
    }

    fn compute(&self, handle: Handle<Expression>) -> Result<Vec<Val<'b>>> {
        let Unit { draft, types, .. } = self.unit;
        let values = match self.function.expressions[handle] {
            Expression::Load { pointer } => {
                let ty = self.pointee(pointer);
                draft.spend(types.count(&ty))?;
                return Ok(self.place(pointer)?.load(draft, types, &ty));
            }
            Expression::ArrayLength(array) => vec![self.place(array)?.length()],
            Expression::Swizzle { size, vector, pattern } => {
                let vector = self.data(vector)?;
                pattern[..size as usize].iter().map(|&at| vector[at as usize]).collect()
            }
            Expression::Select { condition, accept, reject } => {
                let args = [self.data(condition)?, self.data(accept)?, self.data(reject)?];
                operators::each(&args, |args| args[0].select(args[1], args[2]))
            }
            Expression::Relational { fun: RelationalFunction::All, argument } => {
                self.data(argument)?.iter().copied().reduce(|a, b| a & b).into_iter().collect()
            }
            Expression::Relational { fun: RelationalFunction::Any, argument } => {
                self.data(argument)?.iter().copied().reduce(|a, b| a | b).into_iter().collect()
            }
            Expression::Unary { op, expr } => operators::unary(op, &self.widened(expr)?),
            Expression::Binary { op, left, right } => {
                let sides = [self.widened(left)?, self.widened(right)?];
                operators::binary(draft, op, [self.ty(left), self.ty(right)], &sides)
            }
            Expression::As { expr, target } => {
                let convert = |&value| operators::convert(value, types::dtype(target));
                self.data(expr)?.iter().map(convert).collect()
            }
            Expression::Bitcast { expr, ty } => {
                bits::bitcast(&self.data(expr)?, types.runs(types.get(ty))[0].dtype)
            }
            Expression::Math { fun, arg, arg1, arg2, arg3 } => {
                let args = [Some(arg), arg1, arg2, arg3].into_iter().flatten();
                let args = args.map(|arg| self.widened(arg)).collect::<Result<Vec<_>>>()?;
                math::function(fun, self.ty(arg), &args)
                    .ok_or_else(|| Problem::unsupported(Span::UNDEFINED))?
            }
            ref other => return Ok(self.unit.construct(other, &|part| self.data(part))?.to_vec()),
        };
        Ok(self.narrowed(handle, values))
    }

    fn part(
        &self,
        handle: Handle<Expression>,
        base: Handle<Expression>,
        index: Val<'b>,
    ) -> Result<Item<'b>> {
        let Unit { draft, types, .. } = self.unit;
        let whole = match self.item(base)? {
            Item::Pointer(place) => {
                return Ok(Item::Pointer(place.part(types, &self.pointee(base), index)));
            }
            Item::Data(whole) => whole,
        };
        let (ty, part) = (self.ty(base), self.ty(handle));
        let count = types.count(part);
        draft.spend(if index.known().is_some() { count } else { whole.len() })?;
        let values = match (index.known(), &self.info[base].ty) {
            (Some(at), _) if matches!(ty, TypeInner::Struct { .. }) => {
                whole[types.member(ty, at as usize)..][..count].to_vec()
            }
            (Some(at), _) => {
                whole[(at as usize * count).min(whole.len() - count)..][..count].to_vec()
            }
            (None, &TypeResolution::Handle(array)) if whole.len() > SELECTED_SCALARS => {
                self.in_memory(array, &whole)?.part(types, ty, index).load(draft, types, part)
            }
            (None, _) => {
                let mut elements = whole.chunks(count).enumerate().rev();
                let last = elements.next().map(|(_, last)| last.to_vec()).unwrap_or_default();
                elements.fold(last, |others, (at, element)| {
                    let chosen = index.eq(at);
                    element
                        .iter()
                        .zip(others)
                        .map(|(&own, other)| chosen.select(own, other))
                        .collect()
                })
            }
        };
        Ok(Item::Data(values.into()))
    }

    /// An array's place in the table if it is constant, and otherwise a copy of it.
    fn in_memory(&self, array: Handle<Type>, values: &[Val<'b>]) -> Result<Place<'b>> {
        let Unit { draft, types, interface, .. } = self.unit;
        let ty = types.get(array);
        let Some(constants) = values.iter().map(|value| value.known()).collect::<Option<Vec<_>>>()
        else {
            let copy = self.unit.array(0, array);
            copy.store(types, ty, values);
            return Ok(copy);
        };
        draft.spend(types.bytes(ty) / size_of::<u32>())?;
        let (mut bytes, mut constants) = (vec![0; types.bytes(ty)], constants.into_iter());
        for run in types.runs(ty) {
            let slots = bytes[run.offset..].chunks_mut(run.dtype.bytes()).take(run.count);
            for (slot, bits) in slots.zip(&mut constants) {
                Scalar::from_bits(run.dtype, bits).write_le_bytes(slot);
            }
        }
        let (table, one) = (draft.buffer(Storage::Table, Dtype::U8), draft.builder.word(1));
        Ok(Place::memory(table, Sharing::ReadOnly, interface.constant(bytes), one))
    }
}
