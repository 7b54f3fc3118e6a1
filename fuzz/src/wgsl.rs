//! A shader, through translation and on to the source that a device's compiler would get.

use wavegate_compiler::shader::Shader;
use wavegate_compiler::write::{self, Dialect};
use wavegate_wave::kernel::Source;

pub fn wgsl(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let launched = text.split("enqueue_").skip(1).filter_map(|rest| rest.split_once('('));
    let mut children: Vec<_> = launched.map(|(name, _)| name.to_owned()).take(4).collect();
    children.sort();
    children.dedup();
    let source = Source { text: text.to_owned(), entry: None, overrides: Vec::new(), children };
    let Ok(translation) = wavegate_wgsl::translate(&source) else { return };
    let shader = Shader::from_bytes(&translation.code);
    let children = shader.family.iter().flat_map(|family| &family.children);
    for entry in children.chain([&shader.first]) {
        write::source(&entry.kernel, Dialect::Cuda);
    }
}
