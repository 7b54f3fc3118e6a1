//! Convolutions through cuDNN.

use std::ffi::c_int;

use cudarc::cudnn::result::{self as dnn, CudnnError};
use cudarc::cudnn::sys::{self, cudnnConvolutionFwdAlgo_t as Algorithm, cudnnMathType_t as Math};
use parking_lot::Mutex;
use wavegate_compiler::schedule::{Dense, LibraryConv, Place};
use wavegate_device::{DeviceError, Result};
use wavegate_wave::program::Window;
use wavegate_wave::{Dtype, TensorType};

use super::{Addresses, Owned, factor};
use crate::driver::Stream;

const WORKSPACE_BYTES: usize = 256 << 20;
/// Below that, an algorithm gets room to keep its tensors in two other layouts, and this much more.
const SMALL_WORKSPACE_BYTES: usize = 1 << 20;

type Status = sys::cudnnStatus_t;
type Tensor = Owned<sys::cudnnTensorStruct, Status>;

pub struct Dnn(Mutex<Owned<sys::cudnnContext, Status>>);

pub struct Conv {
    pub runs_on: &'static Dnn,
    command: LibraryConv,
    input: Tensor,
    weights: Owned<sys::cudnnFilterStruct, Status>,
    output: Tensor,
    window: Owned<sys::cudnnConvolutionStruct, Status>,
    algorithm: Algorithm,
}

/// cuDNN pads both sides alike, counts in `int`, and cannot widen 16-bit floats as it writes.
pub fn serves(tensors: [&TensorType; 3], window: &Window) -> bool {
    let fits = |&count: &usize| c_int::try_from(count).is_ok();
    matches!(tensors[0].dtype(), Dtype::F32 | Dtype::F64)
        && (1..=3).contains(&window.pads.len())
        && window.pads.iter().all(|(before, after)| before == after && fits(before))
        && window.strides.iter().chain(&window.dilations).all(fits)
        && tensors.iter().all(|tensor| fits(&tensor.elements()))
}

pub fn workspace_bytes(conv: &LibraryConv) -> usize {
    let bytes = |tensor: &Dense| tensor.shape.iter().product::<usize>() * tensor.dtype.bytes();
    let tensors: usize = [&conv.input, &conv.weights, &conv.output].into_iter().map(bytes).sum();
    (2 * tensors + SMALL_WORKSPACE_BYTES).min(WORKSPACE_BYTES)
}

impl Dnn {
    pub fn new() -> Result<Self> {
        Ok(Self(Mutex::new(Owned(dnn::create_handle().map_err(failed)?, sys::cudnnDestroy))))
    }

    pub fn choose(&self, command: &LibraryConv, runs_on: &'static Self) -> Result<Conv> {
        let choose = || {
            let mut conv = Conv {
                runs_on,
                command: command.clone(),
                input: tensor(&command.input)?,
                weights: filter(&command.weights)?,
                output: tensor(&command.output)?,
                window: window(command)?,
                algorithm: Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
            };
            conv.algorithm = self.fastest(&conv)?.unwrap_or(conv.algorithm);
            Ok(conv)
        };
        choose().map_err(|error: CudnnError| super::failed("Choosing a cuDNN algorithm", error.0))
    }

    /// The heuristic's first choice among algorithms that fit and always give the same bits.
    fn fastest(&self, conv: &Conv) -> Result<Option<Algorithm>, CudnnError> {
        // Each algorithm may be listed with and without tensor cores.
        const LISTED: usize = 2 * Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_COUNT as usize;
        let handle = self.0.lock();
        let (x, w, window, y) = (conv.input.0, conv.weights.0, conv.window.0, conv.output.0);
        // SAFETY: the results are plain data, for which zeros are valid.
        let mut listed: [sys::cudnnConvolutionFwdAlgoPerf_t; LISTED] =
            unsafe { std::mem::zeroed() };
        let (mut count, room, list) = (0, LISTED as c_int, listed.as_mut_ptr());
        // SAFETY: the descriptors are live, and the list has the room that is stated.
        unsafe {
            dnn::get_convolution_forward_algorithm(
                handle.0, x, w, window, y, room, &mut count, list,
            )?;
        }
        let fits = |&algorithm: &Algorithm| {
            // SAFETY: the descriptors are live.
            let bytes = unsafe {
                dnn::get_convolution_forward_workspace_size(handle.0, x, w, window, y, algorithm)
            };
            bytes.is_ok_and(|bytes| bytes <= workspace_bytes(&conv.command))
        };
        let usable = listed[..count as usize].iter().filter(|listed| {
            listed.status == Status::CUDNN_STATUS_SUCCESS
                && listed.determinism == sys::cudnnDeterminism_t::CUDNN_DETERMINISTIC
                && (conv.command.fast_math || sums_directly(listed.algo))
        });
        Ok(usable.map(|listed| listed.algo).find(fits))
    }

    /// # Safety
    /// As for [`Call::launch`](super::Call::launch).
    pub unsafe fn launch(
        &self,
        conv: &Conv,
        stream: Stream,
        at: Addresses,
        workspace: u64,
    ) -> Result<()> {
        let LibraryConv { input, weights, output, .. } = &conv.command;
        let (one, zero) = (factor(1.0, output.dtype), factor(0.0, output.dtype));
        let handle = self.0.lock();
        // SAFETY: the caller's promise. With a zero factor the old output is not read.
        let status = unsafe {
            dnn::set_stream(handle.0, stream.raw().cast()).map_err(failed)?;
            sys::cudnnConvolutionForward(
                handle.0,
                (&raw const one).cast(),
                conv.input.0,
                at(input.place) as _,
                conv.weights.0,
                at(weights.place) as _,
                conv.window.0,
                conv.algorithm,
                workspace as _,
                workspace_bytes(&conv.command),
                (&raw const zero).cast(),
                conv.output.0,
                at(output.place) as _,
            )
        };
        status.result().map_err(failed)
    }
}

impl Conv {
    pub fn places(&self) -> Vec<Place> {
        vec![self.command.input.place, self.command.weights.place, self.command.output.place]
    }
}

/// The transforms lose precision, and spread a NaN or an infinity to outputs that do not use it.
fn sums_directly(algorithm: Algorithm) -> bool {
    matches!(
        algorithm,
        Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM
            | Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM
            | Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_GEMM
    )
}

/// cuDNN has no convolution over one spatial axis, so such a one gets a second of extent 1.
fn padded(values: impl IntoIterator<Item = usize>, length: usize, filler: c_int) -> Vec<c_int> {
    let mut values: Vec<_> = values.into_iter().map(|value| value as c_int).collect();
    values.resize(values.len().max(length), filler);
    values
}

fn tensor(dense: &Dense) -> Result<Tensor, CudnnError> {
    let tensor = Owned(dnn::create_tensor_descriptor()?, sys::cudnnDestroyTensorDescriptor);
    let extents = padded(dense.shape.iter().copied(), 4, 1);
    let (dtype, rank) = (data_type(dense.dtype), extents.len() as c_int);
    let format = sys::cudnnTensorFormat_t::CUDNN_TENSOR_NCHW;
    // SAFETY: there are `rank` extents.
    unsafe { sys::cudnnSetTensorNdDescriptorEx(tensor.0, format, dtype, rank, extents.as_ptr()) }
        .result()?;
    Ok(tensor)
}

fn filter(dense: &Dense) -> Result<Owned<sys::cudnnFilterStruct, Status>, CudnnError> {
    let filter = Owned(dnn::create_filter_descriptor()?, sys::cudnnDestroyFilterDescriptor);
    let extents = padded(dense.shape.iter().copied(), 4, 1);
    let (dtype, rank) = (data_type(dense.dtype), extents.len() as c_int);
    let format = sys::cudnnTensorFormat_t::CUDNN_TENSOR_NCHW;
    // SAFETY: there are `rank` extents.
    unsafe { dnn::set_filternd_descriptor(filter.0, dtype, format, rank, extents.as_ptr())? };
    Ok(filter)
}

fn window(conv: &LibraryConv) -> Result<Owned<sys::cudnnConvolutionStruct, Status>, CudnnError> {
    let Window { strides, dilations, pads, groups } = &conv.window;
    let pads = padded(pads.iter().map(|&(before, _)| before), 2, 0);
    let strides = padded(strides.iter().copied(), 2, 1);
    let dilations = padded(dilations.iter().copied(), 2, 1);
    // The default would allow TF32.
    let math = if conv.fast_math { Math::CUDNN_DEFAULT_MATH } else { Math::CUDNN_FMA_MATH };
    let window = dnn::create_convolution_descriptor()?;
    let window = Owned(window, sys::cudnnDestroyConvolutionDescriptor);
    // SAFETY: the three lists have the length that is stated.
    unsafe {
        dnn::set_convolutionnd_descriptor(
            window.0,
            pads.len() as c_int,
            pads.as_ptr(),
            strides.as_ptr(),
            dilations.as_ptr(),
            sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION,
            data_type(conv.output.dtype),
        )?;
        dnn::set_convolution_group_count(window.0, *groups as c_int)?;
        dnn::set_convolution_math_type(window.0, math)?;
    }
    Ok(window)
}

fn data_type(dtype: Dtype) -> sys::cudnnDataType_t {
    match dtype {
        Dtype::F64 => sys::cudnnDataType_t::CUDNN_DATA_DOUBLE,
        _ => sys::cudnnDataType_t::CUDNN_DATA_FLOAT,
    }
}

fn failed(error: CudnnError) -> DeviceError {
    super::failed("cuDNN", error.0)
}
