//! Inlines a function's statements.

use std::collections::HashSet;
use std::rc::Rc;

use naga::valid::FunctionInfo;
use naga::{
    AtomicFunction, Block, Expression, Function, Handle, Span, Statement, SwitchCase, SwitchValue,
};
use wavegate_compiler::ir::{self, Atomic, Val, Value};

use crate::place::Place;
use crate::problem::{Problem, Result};
use crate::unit::Unit;
use crate::{queue, subgroup};

/// A value as its scalars, with a matrix's in column-major order.
pub type Data<'b> = Rc<[Val<'b>]>;

#[derive(Clone)]
pub enum Item<'b> {
    Data(Data<'b>),
    Pointer(Place<'b>),
}

/// One call of a function.
pub struct Frame<'m, 'b> {
    pub unit: &'m Unit<'m, 'b>,
    pub function: &'m Function,
    pub info: &'m FunctionInfo,
    pub arguments: Vec<Item<'b>>,
    pub locals: Vec<Place<'b>>,
    /// The expressions that have been emitted.
    pub items: Vec<Option<Item<'b>>>,
    /// The scopes that `return` and `continue` leave. `break` leaves a scope only in a switch.
    returns: u32,
    continues: Option<u32>,
    breaks: Option<u32>,
    results: Vec<Val<'b>>,
}

impl<'m, 'b> Frame<'m, 'b> {
    pub fn call(
        unit: &'m Unit<'m, 'b>,
        function: &'m Function,
        info: &'m FunctionInfo,
        arguments: Vec<Item<'b>>,
    ) -> Result<Data<'b>> {
        let (draft, builder) = (unit.draft, unit.draft.builder);
        draft.spend(function.expressions.len() + 1)?;
        let zeros = function.result.as_ref().map(|result| unit.zeros(result.ty)).transpose()?;
        let mut frame = Self {
            unit,
            function,
            info,
            arguments,
            locals: Vec::new(),
            items: vec![None; function.expressions.len()],
            returns: draft.label(),
            continues: None,
            breaks: None,
            results: zeros.unwrap_or_default().iter().map(|&zero| builder.copy(zero)).collect(),
        };
        for (handle, local) in function.local_variables.iter() {
            let place = unit.variable(std::ptr::from_ref(local).addr(), local.ty);
            let place = place.map_err(|p| p.or_at(function.local_variables.get_span(handle)))?;
            if let Some(init) = local.init {
                place.store(&unit.types, unit.types.get(local.ty), &frame.data(init)?);
            }
            frame.locals.push(place);
        }
        let body = frame.apart(&function.body)?;
        draft.scope(frame.returns, body);
        Ok(frame.results.into())
    }

    /// A block's statements, left out of the kernel.
    fn apart(&mut self, block: &Block) -> Result<Vec<ir::Statement>> {
        let (statements, translated) = self.unit.draft.builder.block(|| self.block(block));
        translated.map(|()| statements)
    }

    fn block(&mut self, block: &Block) -> Result<()> {
        self.unit.draft.spend(block.len())?;
        let mut statements = block.span_iter();
        statements
            .try_for_each(|(each, &span)| self.statement(each, span).map_err(|p| p.or_at(span)))
    }

    fn statement(&mut self, statement: &Statement, span: Span) -> Result<()> {
        let Unit { draft, types, .. } = self.unit;
        match *statement {
            Statement::Emit(ref range) => {
                for handle in range.clone() {
                    self.items[handle.index()] = Some(self.evaluate(handle)?);
                }
            }
            Statement::Block(ref block) => self.block(block)?,
            Statement::If { condition, ref accept, ref reject } => {
                self.branch(self.data(condition)?[0], accept, reject)?;
            }
            Statement::Switch { selector, ref cases } => self.switch(selector, cases)?,
            Statement::Loop { ref body, ref continuing, break_if } => {
                self.repeat(body, continuing, break_if)?;
            }
            Statement::Break => match self.breaks {
                Some(switch) => draft.exit(switch),
                None => draft.builder.push(ir::Statement::Break),
            },
            Statement::Continue => draft.exit(self.continues.expect("validation finds a loop")),
            Statement::Return { value } => {
                let value = value.map(|value| self.data(value)).transpose()?;
                draft.builder.assign(&self.results, &value.unwrap_or_default());
                draft.exit(self.returns);
            }
            Statement::ControlBarrier(_) => draft.barrier(span),
            Statement::Store { pointer, value } => {
                let (place, ty) = (self.place(pointer)?, self.pointee(pointer));
                match self.function.expressions[value] {
                    Expression::ZeroValue(_) => place.clear(draft, types, &ty),
                    _ => place.store(types, &ty, &self.data(value)?),
                }
            }
            Statement::Atomic { pointer, fun, value, result } => {
                let old = self.atomic(&self.place(pointer)?, fun, self.data(value)?[0])?;
                self.define(result, old);
            }
            Statement::WorkGroupUniformLoad { pointer, result } => {
                let (place, ty) = (self.place(pointer)?, self.pointee(pointer));
                draft.spend(types.count(&ty))?;
                draft.barrier(span);
                self.define(Some(result), place.load_steady(draft, types, &ty));
                draft.barrier(span);
            }
            Statement::Call { function, ref arguments, result } => {
                let returned = self.inline(function, arguments)?;
                self.define(result, returned.to_vec());
            }
            Statement::SubgroupBallot { result, .. }
            | Statement::SubgroupGather { result, .. }
            | Statement::SubgroupCollectiveOperation { result, .. } => {
                self.unit.interface.uses_subgroups.set(true);
                let values = subgroup::operation(self, statement)?;
                self.define(Some(result), self.narrowed(result, values));
            }
            _ => return Err(Problem::unsupported(span)),
        }
        Ok(())
    }

    fn define(&mut self, result: Option<Handle<Expression>>, values: Vec<Val<'b>>) {
        if let Some(result) = result {
            self.items[result.index()] = Some(Item::Data(values.into()));
        }
    }

    fn inline(
        &self,
        handle: Handle<Function>,
        arguments: &[Handle<Expression>],
    ) -> Result<Data<'b>> {
        let (unit, function) = (self.unit, &self.unit.module.functions[handle]);
        let arguments = arguments.iter().map(|&argument| self.item(argument));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        match queue::call(unit, function.name.as_deref().unwrap_or_default(), &arguments) {
            Some(returned) => Ok(returned),
            None => Frame::call(unit, function, &unit.info[handle], arguments),
        }
    }

    fn branch(&mut self, condition: Val<'b>, accept: &Block, reject: &Block) -> Result<()> {
        if let Some(known) = condition.known() {
            return self.block(if known != 0 { accept } else { reject });
        }
        let (then, otherwise) = (self.apart(accept)?, self.apart(reject)?);
        let condition = condition.value();
        self.unit.draft.builder.push(ir::Statement::If { condition, then, otherwise });
        Ok(())
    }

    /// The cases follow each other and do not nest, so that a switch can have any number.
    fn switch(&mut self, selector: Handle<Expression>, cases: &[SwitchCase]) -> Result<()> {
        let (draft, builder) = (self.unit.draft, self.unit.draft.builder);
        let (selector, label) = (self.data(selector)?[0], draft.label());
        let outer = self.breaks.replace(label);
        // Only the empty cases of a list of selectors fall through.
        let mut clauses: Vec<_> = cases.split_inclusive(|case| !case.fall_through).collect();
        clauses.sort_by_key(|clause| clause.iter().any(|case| case.value == SwitchValue::Default));
        let (body, translated) = builder.block(|| {
            clauses.into_iter().try_for_each(|clause| {
                let matches = clause.iter().map(|case| match case.value {
                    SwitchValue::I32(value) => selector.eq(value as u32 as usize),
                    SwitchValue::U32(value) => selector.eq(value as usize),
                    SwitchValue::Default => builder.flag(true),
                });
                let mut translated = Ok(());
                builder.when(matches.fold(builder.flag(false), |any, one| any | one), || {
                    translated = self.block(&clause[clause.len() - 1].body);
                    draft.exit(label);
                });
                translated
            })
        });
        self.breaks = outer;
        draft.scope(label, body);
        translated
    }

    fn repeat(
        &mut self,
        body: &Block,
        continuing: &Block,
        break_if: Option<Handle<Expression>>,
    ) -> Result<()> {
        let (draft, builder) = (self.unit.draft, self.unit.draft.builder);
        let label = draft.label();
        let outer = (self.breaks.take(), self.continues.replace(label));
        let (body, mut continuing) = (self.apart(body)?, self.apart(continuing)?);
        (self.breaks, self.continues) = outer;
        if let Some(condition) = break_if {
            let ends = self.data(condition)?[0];
            let leave = || builder.when(ends, || builder.push(ir::Statement::Break));
            continuing.extend(builder.block(leave).0);
        }
        let (mut turn, ()) = builder.block(|| draft.scope(label, self.hoisted(body, &continuing)));
        turn.extend(continuing);
        builder.push(ir::Statement::Loop(turn));
        Ok(())
    }

    /// A loop's continuing block sees the values of its body, which may be in a scope. So those
    /// that it uses are declared here, before the body, which then assigns to them.
    fn hoisted(
        &self,
        body: Vec<ir::Statement>,
        continuing: &[ir::Statement],
    ) -> Vec<ir::Statement> {
        let builder = self.unit.draft.builder;
        let mut wanted = HashSet::new();
        ir::walk(continuing, &mut |statement, _| wanted.extend(statement.mentions()));
        let mut changed = Vec::new();
        for mut statement in body {
            let declared = match &mut statement {
                ir::Statement::Let(variable, _) => std::slice::from_mut(variable),
                ir::Statement::Load(variables, _) => variables,
                _ => &mut [],
            };
            let mut assignments = Vec::new();
            for variable in
                declared.iter_mut().filter(|own| wanted.contains(&Value::Variable(**own)))
            {
                let dtype = builder.dtype(Value::Variable(*variable));
                let outer = std::mem::replace(variable, builder.variable(dtype));
                let zero = ir::Expression::Copy(builder.zero(dtype).value());
                builder.push(ir::Statement::Let(outer, zero));
                assignments.push(ir::Statement::Assign(outer, Value::Variable(*variable)));
                let mut steady = self.unit.draft.steady.borrow_mut();
                if steady.contains(&Value::Variable(outer)) {
                    steady.insert(Value::Variable(*variable));
                }
            }
            changed.push(statement);
            changed.extend(assignments);
        }
        changed
    }

    fn atomic(
        &self,
        place: &Place<'b>,
        fun: AtomicFunction,
        value: Val<'b>,
    ) -> Result<Vec<Val<'b>>> {
        let (atomic, operand) = match fun {
            AtomicFunction::Add => (Atomic::Add, value),
            AtomicFunction::Subtract => (Atomic::Add, -value),
            AtomicFunction::And => (Atomic::And, value),
            AtomicFunction::ExclusiveOr => (Atomic::Xor, value),
            AtomicFunction::InclusiveOr => (Atomic::Or, value),
            AtomicFunction::Min => (Atomic::Min, value),
            AtomicFunction::Max => (Atomic::Max, value),
            AtomicFunction::Exchange { compare: None } => (Atomic::Exchange, value),
            AtomicFunction::Exchange { compare: Some(expected) } => {
                let expected = self.data(expected)?[0];
                let old = place.atomic(Atomic::CompareExchange(expected.value()), value);
                return Ok(vec![old, old.eq(expected)]);
            }
        };
        Ok(vec![place.atomic(atomic, operand)])
    }
}
