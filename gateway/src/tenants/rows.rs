//! Adds rows to a stored tensor.

use std::sync::Arc;

use parking_lot::Mutex;
use wavegate_wave::{Code, Error, Result, TensorType};

use super::{Change, Kind, Precondition, Tenant, Tenants, Thing, View};
use crate::blocking;
use crate::broker::Tensor;

impl Tenants {
    /// Gives the new version. Writers take turns, so each one's rows go in whole, and once.
    pub async fn append(
        &self,
        tenant: &Arc<Tenant>,
        name: String,
        precondition: Precondition,
        rows: Arc<Tensor>,
    ) -> Result<Arc<Thing>> {
        let longer = &Mutex::new(None);
        let decide = |view: View| async move {
            let (old, tensor) = (view.get(Kind::Tensor, &name)?, view.tensor(&name)?);
            precondition.check(Some(old))?;
            let ty = joined_type(&name, &tensor, rows.ty())?;
            if rows.ty().shape()[0] == 0 {
                *longer.lock() = Some(old.clone());
                return Ok(Vec::new());
            }
            let store = self.store.clone();
            let tensor = blocking::run(move || tensor.followed_by(&store, &rows, ty)).await?;
            let thing = longer.lock().insert(old.grown(tensor)).clone();
            let precondition = Precondition::still(old);
            Ok(vec![Change { kind: Kind::Tensor, name, thing: Some(thing), precondition }])
        };
        self.commit_in_turn(tenant, true, decide).await?;
        Ok(longer.lock().take().expect("a commit has decided"))
    }
}

/// The type of a tensor once it has these rows too, or why it cannot have them.
pub fn joined_type(name: &str, tensor: &Tensor, rows: &TensorType) -> Result<TensorType> {
    let ty = tensor.ty();
    let refuse = |code, field, rule| {
        let detail = format!("{name:?} is {ty} and the rows are {rows}, but {rule}");
        Err(Error::new(code, detail).within(field))
    };
    if !tensor.is_saved() {
        let detail = format!("{name:?} is only kept, and rows are added to a stored tensor");
        return Err(Error::new(Code::Conflict, detail));
    } else if ty.rank() == 0 || rows.rank() != ty.rank() {
        return refuse(Code::RankMismatch, "shape", "they need one rank, of at least 1");
    } else if rows.dtype() != ty.dtype() {
        return refuse(Code::DtypeMismatch, "dtype", "they need one dtype");
    } else if rows.shape()[1..] != ty.shape()[1..] {
        return refuse(Code::ShapeMismatch, "shape", "only their first axes may differ");
    }
    let count = ty.shape()[0].saturating_add(rows.shape()[0]);
    TensorType::new(ty.dtype(), &[&[count], &ty.shape()[1..]].concat())
}
