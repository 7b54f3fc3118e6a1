use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Code, Dtype, Error, Result, Scalar, limits};

pub type Shape = SmallVec<[usize; 4]>;

/// A dtype and a shape whose size is known not to overflow. Elements lie in row-major order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "(Dtype, Shape)", into = "(Dtype, Shape)")]
pub struct TensorType {
    dtype: Dtype,
    shape: Shape,
}

impl TensorType {
    /// The type of a tensor that a user can name, whose rank is limited.
    pub fn new(dtype: Dtype, shape: &[usize]) -> Result<Self> {
        check_rank(shape.len())?;
        Self::of_any_rank(dtype, shape)
    }

    /// The type of a step inside an operator, such as a convolution's windows.
    pub fn of_any_rank(dtype: Dtype, shape: &[usize]) -> Result<Self> {
        // Zeros count as ones, so that the strides of an empty tensor cannot overflow either.
        let elements = shape.iter().try_fold(1usize, |count, &dim| count.checked_mul(dim.max(1)));
        if elements.is_none_or(|count| count > limits::TENSOR_ELEMENTS) {
            let limit = limits::TENSOR_ELEMENTS;
            let detail = format!("shape {shape:?} is too large: the limit is {limit} elements");
            return Err(Error::new(Code::SizeOverflow, detail));
        }
        Ok(Self { dtype, shape: shape.into() })
    }

    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype.bytes()
    }

    /// For each axis, the elements between one coordinate and the next.
    pub fn strides(&self) -> Shape {
        (1..=self.rank()).map(|inner| self.shape[inner..].iter().product()).collect()
    }

    /// Checks bytes from outside: their length, and that each `bool` is 0 or 1.
    pub fn check_bytes(&self, bytes: &[u8]) -> Result<()> {
        if bytes.len() != self.bytes() {
            let detail =
                format!("{self} takes {} bytes, but there are {}", self.bytes(), bytes.len());
            return Err(Error::new(Code::DataLength, detail));
        }
        if self.dtype == Dtype::Bool
            && let Some(at) = bytes.iter().position(|&byte| byte > 1)
        {
            let detail = format!("element {at} is {}, but a bool is 0 or 1", bytes[at]);
            return Err(Error::new(Code::InvalidValue, detail));
        }
        Ok(())
    }
}

/// Refuses a rank that no user's tensor can have.
pub fn check_rank(rank: usize) -> Result<()> {
    if rank > limits::RANK {
        let detail = format!("rank {rank} is above the limit of {}", limits::RANK);
        return Err(Error::new(Code::RankMismatch, detail));
    }
    Ok(())
}

impl TryFrom<(Dtype, Shape)> for TensorType {
    type Error = Error;

    fn try_from((dtype, shape): (Dtype, Shape)) -> Result<Self> {
        Self::new(dtype, &shape)
    }
}

impl From<TensorType> for (Dtype, Shape) {
    fn from(ty: TensorType) -> Self {
        (ty.dtype, ty.shape)
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// A tensor whose bytes are in this process. Cloning it shares them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostTensor {
    ty: TensorType,
    bytes: Arc<[u8]>,
}

impl HostTensor {
    pub fn new(ty: TensorType, bytes: impl Into<Arc<[u8]>>) -> Result<Self> {
        let bytes = bytes.into();
        ty.check_bytes(&bytes)?;
        Ok(Self { ty, bytes })
    }

    /// # Panics
    /// If an element is not of the type's dtype.
    pub fn from_scalars(
        ty: TensorType,
        elements: impl IntoIterator<Item = Scalar>,
    ) -> Result<Self> {
        let bytes = elements.into_iter().flat_map(|element| {
            assert_eq!(element.dtype(), ty.dtype);
            element.bits().to_le_bytes().into_iter().take(ty.dtype.bytes())
        });
        let bytes: Arc<[u8]> = bytes.collect();
        Self::new(ty, bytes)
    }

    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The element at a row-major position.
    pub fn get(&self, position: usize) -> Scalar {
        Scalar::from_le_bytes(self.ty.dtype, &self.bytes[position * self.ty.dtype.bytes()..])
    }

    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.ty.elements()).map(|position| self.get(position))
    }
}
