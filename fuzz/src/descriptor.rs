//! A request's body, as far as the gateway decodes it.

use wavegate_protocol::Candidate;
use wavegate_wave::json::{self, Descriptor, NameOr, TensorJson, TensorSource};
use wavegate_wave::{Dtype, HostTensor, Wave};

pub fn descriptor(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let abridged = json::Abridged::new(text, Some(r#"{"nodes":[]}"#));
    let Ok(job) = abridged.descriptor::<Descriptor<Candidate>>() else { return };
    if let Some(NameOr::Inline(wave)) = job.wave {
        _ = Wave::parse(wave);
    }
    // A bare tensor takes its dtype from the wave, so any of them can come up.
    let declared = Dtype::ALL[input.len() % Dtype::ALL.len()];
    let tensors = Vec::from_iter(job.inputs.0.iter().map(|(_, json)| decode(json, declared)));
    if tensors.iter().all(Option::is_some) {
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        assert!(is_json, "the decoder took what the parser was spared, and would refuse");
    }
    for tensor in tensors.into_iter().flatten() {
        assert!(tensor.bytes().len() <= 8 * input.len(), "a tensor is out of proportion");
        let written = write(&tensor);
        let again = decode(&json::parse(&written).unwrap(), declared);
        assert_eq!(write(&again.expect("what is written can be read")), written);
    }
}

fn decode(json: &TensorJson, declared: Dtype) -> Option<HostTensor> {
    match json.source(Some(declared)).ok()? {
        TensorSource::Given(elements) => elements.to_host().ok(),
        TensorSource::Stored(_) => None,
    }
}

fn write(tensor: &HostTensor) -> String {
    let mut text = Vec::new();
    json::write_tensor(tensor.ty(), tensor.bytes(), &mut text);
    let elements = text.rsplit(|&byte| byte == b':').next().unwrap();
    assert!(elements.len() <= json::text_bytes(tensor.ty()) + "[]}".len(), "the bound is too low");
    String::from_utf8(text).unwrap()
}
