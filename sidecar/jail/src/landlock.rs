//! Takes away files with Landlock, and signals and sockets too where the kernel is new enough.

use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};

use crate::Jail;

/// The newest whose rights have been considered here.
const KNOWN: ABI = ABI::V6;

pub fn is_present() -> bool {
    ruleset().is_ok()
}

fn ruleset() -> Result<Ruleset, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V1))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(KNOWN))?
        .handle_access(AccessNet::from_all(KNOWN))?
        .scope(Scope::from_all(KNOWN))
}

pub fn restrict(jail: &Jail) -> Result<(), String> {
    let ruleset = ruleset().map_err(|_| "it needs Linux 5.13, built and booted with it")?;
    // /proc makes its folders anew once they have left its cache, and a rule is for just one.
    std::mem::forget(PathFd::new("/proc/self"));
    let (read, change) = (AccessFs::from_read(KNOWN), AccessFs::WriteFile | AccessFs::Truncate);
    let restrict = || {
        ruleset
            .create()?
            .add_rules(path_beneath_rules(&jail.readable, read))?
            // CUDA names its threads through these files.
            .add_rules(path_beneath_rules(["/proc/self"], read | change))?
            .add_rules(path_beneath_rules(&jail.devices, read | change | AccessFs::IoctlDev))?
            .add_rules(path_beneath_rules(&jail.home, AccessFs::from_all(KNOWN)))?
            .restrict_self()
    };
    restrict().map(drop).map_err(|error: RulesetError| error.to_string())
}
