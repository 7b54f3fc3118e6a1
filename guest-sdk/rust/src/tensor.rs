use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;

use bytemuck::{CheckedBitPattern, NoUninit};

use crate::bindings::wavegate::host::tensors;
use crate::{Dtype, Error, Result};

/// A Rust type that has a dtype. Reach `f16` and `bf16` through `Cast`, or as bytes.
pub trait Element: NoUninit + CheckedBitPattern {
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident),*) => {
        $(impl Element for $type {
            const DTYPE: Dtype = Dtype::$dtype;
        })*
    };
}

elements!(bool: Bool, f32: F32, f64: F64);
elements!(i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64);

/// An immutable typed array, whose bytes stay with the host until they are read. Cloning is cheap.
///
/// An operator that is refused gives a tensor that holds the error, and so does any operator on
/// that one. So an expression needs no `?` until its result is used, or [`Self::checked`].
#[derive(Clone, Debug)]
pub struct Tensor(pub(crate) Rc<Result<tensors::Tensor>>);

impl Tensor {
    pub(crate) fn of(handle: tensors::Tensor) -> Self {
        Self(Rc::new(Ok(handle)))
    }

    pub(crate) fn handle(&self) -> Result<&tensors::Tensor> {
        (*self.0).as_ref().map_err(Error::clone)
    }

    /// The first error in the expression that this tensor comes from, if any.
    pub fn checked(self) -> Result<Self> {
        self.handle()?;
        Ok(self)
    }

    /// A tensor of elements in row-major order.
    pub fn new<T: Element>(shape: &[usize], elements: &[T]) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(elements))
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Result<Self> {
        Self::new(&[], &[value])
    }

    /// A tensor of little-endian elements in row-major order.
    pub fn from_bytes(dtype: Dtype, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        let shape: Vec<u64> = shape.iter().map(|&dim| dim as u64).collect();
        tensors::Tensor::create(dtype, &shape, bytes).map(Self::of)
    }

    /// One of the tenant's stored tensors.
    pub fn stored(name: &str) -> Result<Self> {
        tensors::Tensor::stored(name).map(Self::of)
    }

    pub fn dtype(&self) -> Result<Dtype> {
        Ok(self.handle()?.dtype())
    }

    /// The dimensions, which can be too large for a guest's 32-bit `usize`.
    pub fn shape(&self) -> Result<Vec<u64>> {
        Ok(self.handle()?.shape())
    }

    /// Reads the elements' little-endian bytes. The tensor is computed now, if it has not been.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.handle()?.read()
    }

    /// Reads the elements, which must be of type `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let dtype = self.dtype()?;
        if dtype != T::DTYPE {
            return Err(Error::new(format!("cannot read a tensor of {dtype:?} as {:?}", T::DTYPE)));
        }
        let bytes = self.to_bytes()?;
        Ok(bytes.chunks_exact(size_of::<T>()).map(bytemuck::checked::pod_read_unaligned).collect())
    }

    /// Reads the only element.
    pub fn item<T: Element>(&self) -> Result<T> {
        let shape = self.shape()?;
        if shape.iter().any(|&dim| dim != 1) {
            return Err(Error::new(format!("a tensor of shape {shape:?} is not one element")));
        }
        Ok(self.to_vec()?[0])
    }
}

/// Named tensors, in order: a job's inputs, or a wave's outputs.
#[derive(Debug)]
pub struct Tensors(Vec<(String, Tensor)>);

impl Tensors {
    pub(crate) fn new(named: Vec<(String, tensors::Tensor)>) -> Self {
        Self(named.into_iter().map(|(name, tensor)| (name, Tensor::of(tensor))).collect())
    }

    pub fn get(&self, name: &str) -> Result<&Tensor> {
        Ok(&self.0[self.position(name)?].1)
    }

    /// Removes a tensor, so that it can outlive the others.
    pub fn take(&mut self, name: &str) -> Result<Tensor> {
        Ok(self.0.remove(self.position(name)?).1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    fn position(&self, name: &str) -> Result<usize> {
        self.iter().position(|(known, _)| known == name).ok_or_else(|| {
            let known: Vec<_> = self.iter().map(|(known, _)| known).collect();
            Error::new(format!("there is no tensor {name:?} among {known:?}"))
        })
    }
}
