//! The interface `numbered`. The component model does not vouch for its numbers as it does for
//! resources, so each is checked here before the host sees it.

use wasmtime::component::Resource;
use wasmtime::{Result, ensure};
use wavegate_wave::Scalar;

use crate::calls::wavegate::host::numbered::{self, Input};
use crate::calls::wavegate::host::operators;
use crate::calls::wavegate::host::tensors::{Dtype, HostTensor};
use crate::calls::{GuestError, Reply, application};
use crate::forms::Forms;
use crate::state::State;
use crate::{Argument, TensorHandle, WaveHandle};

/// An `f64` holds every integer up to this.
const EXACT_INTEGERS: f64 = ((1u64 << f64::MANTISSA_DIGITS) - 1) as f64;

type Outputs = Reply<Vec<TensorHandle>>;

#[derive(Default)]
pub struct Numbered {
    tensors: Numbers,
    forms: Forms,
    refusal: Option<GuestError>,
}

/// For each of the host's handles, whether the guest holds it as a number, which is one more.
#[derive(Default)]
struct Numbers(Vec<bool>);

impl Numbers {
    fn issue(&mut self, TensorHandle(handle): TensorHandle) -> u32 {
        if self.0.len() <= handle as usize {
            self.0.resize(handle as usize + 1, false);
        }
        self.0[handle as usize] = true;
        handle + 1
    }

    fn get(&self, number: u32) -> Result<TensorHandle> {
        let handle = number.wrapping_sub(1);
        ensure!(self.0.get(handle as usize) == Some(&true), "it holds no tensor numbered {number}");
        Ok(TensorHandle(handle))
    }

    fn take(&mut self, number: u32) -> Result<TensorHandle> {
        self.get(number).inspect(|handle| self.0[handle.0 as usize] = false)
    }
}

impl State {
    fn numbers(&mut self) -> &mut Numbers {
        &mut self.numbered_and_host().0.tensors
    }

    fn borrow(&mut self, number: u32) -> Result<Resource<TensorHandle>> {
        Ok(Resource::new_borrow(self.numbers().get(number)?.0))
    }

    async fn apply_form(&mut self, form: u32, values: &[f64]) -> Result<Outputs> {
        let (Numbered { tensors, forms, .. }, host) = self.numbered_and_host();
        let applied = host.apply(forms.fill(form, values, |number| tensors.get(number))?).await;
        Ok(self.reply(applied))
    }

    async fn run_numbered(&mut self, wave: WaveHandle, inputs: &[u32]) -> Result<Outputs> {
        let (Numbered { tensors, .. }, host) = self.numbered_and_host();
        let (wanted, given) = (host.ports(wave).0.len(), inputs.len());
        ensure!(wanted <= given, "a wave has {wanted} inputs, but was given {given}");
        let inputs = inputs[..wanted].iter().map(|&number| tensors.get(number));
        let outputs = host.run_wave(wave, &inputs.collect::<Result<Vec<_>>>()?).await;
        Ok(self.reply(outputs))
    }

    fn issue_all(&mut self, outputs: Outputs) -> Reply<Vec<u32>> {
        Ok(outputs?.into_iter().map(|output| self.numbers().issue(output)).collect())
    }

    fn issue_first(&mut self, outputs: Outputs) -> u32 {
        let mut outputs = self.unless_refused(outputs).into_iter().flatten();
        let number = outputs.next().map_or(0, |output| self.numbers().issue(output));
        outputs.for_each(|spare| self.host().drop_tensor(spare));
        number
    }

    fn unless_refused<T>(&mut self, reply: Reply<T>) -> Option<T> {
        reply.map_err(|error| self.numbered_and_host().0.refusal = Some(error)).ok()
    }
}

impl numbered::Host for State {
    fn adopt(&mut self, tensor: Resource<TensorHandle>) -> Result<u32> {
        Ok(self.numbers().issue(TensorHandle(tensor.rep())))
    }

    fn share(&mut self, tensor: u32) -> Result<Reply<Resource<TensorHandle>>> {
        let tensor = self.numbers().get(tensor)?;
        let copy = self.host().copy_handle(tensor);
        Ok(self.reply(copy).map(|copy| Resource::new_own(copy.0)))
    }

    fn release(&mut self, tensor: u32) -> Result<()> {
        self.numbers().take(tensor).map(|tensor| self.host().drop_tensor(tensor))
    }

    fn dtype_of(&mut self, tensor: u32) -> Result<Dtype> {
        self.borrow(tensor).map(|tensor| HostTensor::dtype(self, tensor))
    }

    fn shape(&mut self, tensor: u32) -> Result<Vec<u64>> {
        self.borrow(tensor).map(|tensor| HostTensor::shape(self, tensor))
    }

    async fn read(&mut self, tensor: u32) -> Result<Reply<Vec<u8>>> {
        let tensor = self.borrow(tensor)?;
        Ok(HostTensor::read(self, tensor).await)
    }

    async fn item(&mut self, tensor: u32) -> Result<f64> {
        let tensor = self.numbers().get(tensor)?;
        let ty = self.host().tensor_type(tensor);
        let dtype = ty.dtype();
        if ty.elements() != 1 {
            return Ok(f64::NAN);
        }
        let bytes = self.host().read_tensor(tensor).await;
        let item = bytes.map_or(f64::NAN, |bytes| Scalar::from_le_bytes(dtype, &bytes).to_f64());
        Ok(if dtype.is_float() || item.abs() <= EXACT_INTEGERS { item } else { f64::NAN })
    }

    fn define(
        &mut self,
        operator: String,
        inputs: Vec<Input>,
        attributes: Vec<(String, operators::Argument)>,
        outputs: u32,
    ) -> Result<Reply<u32>> {
        let is_blank = |&place: &usize| !matches!(inputs[place], Input::Fixed(_));
        let blanks = (0..inputs.len()).filter(is_blank).collect();
        let inputs = inputs.into_iter().map(|input| match input {
            Input::Tensor => Argument::Tensor(TensorHandle(0)),
            Input::Integer => Argument::Integer(0),
            Input::Number => Argument::Number(0.0),
            Input::Fixed(argument) => argument.into(),
        });
        let application = application(operator, inputs, attributes, outputs);
        let form = self.numbered_and_host().0.forms.define(application, blanks);
        Ok(self.reply(form))
    }

    async fn apply(&mut self, form: u32, first: f64, second: f64) -> Result<u32> {
        self.apply_form(form, &[first, second]).await.map(|outputs| self.issue_first(outputs))
    }

    async fn apply_all(&mut self, form: u32, values: Vec<f64>) -> Result<Reply<Vec<u32>>> {
        self.apply_form(form, &values).await.map(|outputs| self.issue_all(outputs))
    }

    async fn evaluate(&mut self, first: u32, second: u32) -> Result<bool> {
        let given = [first, second].into_iter().filter(|&number| number != 0).collect();
        let evaluated = self.evaluate_all(given).await?;
        Ok(self.unless_refused(evaluated).is_some())
    }

    async fn evaluate_all(&mut self, tensors: Vec<u32>) -> Result<Reply<()>> {
        let numbers = self.numbers();
        let tensors =
            tensors.into_iter().map(|number| numbers.get(number)).collect::<Result<_>>()?;
        let evaluated = self.host().evaluate(tensors).await;
        Ok(self.reply(evaluated))
    }

    fn refusal(&mut self) -> Result<Option<GuestError>> {
        Ok(self.numbered_and_host().0.refusal.take())
    }

    fn ports(&mut self, wave: Resource<WaveHandle>) -> Result<(Vec<String>, Vec<String>)> {
        let (inputs, outputs) = self.host().ports(WaveHandle(wave.rep()));
        Ok((inputs.to_vec(), outputs.to_vec()))
    }

    async fn run_wave(
        &mut self,
        wave: Resource<WaveHandle>,
        first: u32,
        second: u32,
    ) -> Result<u32> {
        let outputs = self.run_numbered(WaveHandle(wave.rep()), &[first, second]).await?;
        Ok(self.issue_first(outputs))
    }

    async fn run_wave_all(
        &mut self,
        wave: Resource<WaveHandle>,
        inputs: Vec<u32>,
    ) -> Result<Reply<Vec<u32>>> {
        let outputs = self.run_numbered(WaveHandle(wave.rep()), &inputs).await?;
        Ok(self.issue_all(outputs))
    }
}
