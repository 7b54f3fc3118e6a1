//! A request's body, as far as the gateway decodes it.

use wavegate_protocol::Candidate;
use wavegate_wave::json::{self, Descriptor, NameOr, TensorJson, TensorSource};
use wavegate_wave::{Dtype, HostTensor, Wave};

pub fn descriptor(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let Ok(job) = json::parse_object::<Descriptor<Candidate>>(text) else { return };
    if let Some(NameOr::Inline(wave)) = job.wave {
        _ = Wave::parse(wave);
    }
    // A bare tensor takes its dtype from the wave, so any of them can come up.
    let declared = Dtype::ALL[input.len() % Dtype::ALL.len()];
    for tensor in job.inputs.0.iter().filter_map(|(_, json)| decode(json, declared)) {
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
