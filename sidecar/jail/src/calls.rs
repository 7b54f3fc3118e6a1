//! The system calls of a jailed process. One filter lists those that exist, so that any other
//! looks like an old kernel's, and a second refuses the arguments that would reach outside.

use std::collections::BTreeMap;

use libc::*;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::Jail;

/// An argument's position, and a test of its low 32 bits.
type Test = (u8, SeccompCmpOp, u64);
type Refusal = (c_long, Vec<Test>);

/// Memory, threads, time, descriptors that it has, and paths, which the other walls judge.
/// `clone3` is left out since its flags cannot be seen, and libc then uses `clone`.
#[rustfmt::skip]
const ALWAYS: &[c_long] = &[
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_mincore, SYS_msync,
    SYS_mlock, SYS_munlock, SYS_mbind, SYS_get_mempolicy, SYS_set_mempolicy, SYS_membarrier,
    SYS_memfd_create, SYS_clone, SYS_exit, SYS_exit_group, SYS_futex, SYS_set_robust_list, SYS_rseq,
    SYS_set_tid_address, SYS_prctl, SYS_prlimit64, SYS_getrusage, SYS_times, SYS_getpriority,
    SYS_setpriority, SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_setaffinity,
    SYS_sched_getparam, SYS_sched_getscheduler, SYS_sched_setscheduler, SYS_sched_get_priority_max,
    SYS_sched_get_priority_min, SYS_getcpu, SYS_getpid, SYS_getppid, SYS_gettid, SYS_getuid,
    SYS_geteuid, SYS_getgid, SYS_getegid, SYS_uname, SYS_sysinfo, SYS_getrandom, SYS_rt_sigaction,
    SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigtimedwait, SYS_sigaltstack, SYS_restart_syscall,
    SYS_kill, SYS_tgkill, SYS_setitimer, SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep,
    SYS_nanosleep, SYS_gettimeofday, SYS_timerfd_create, SYS_timerfd_settime, SYS_read, SYS_readv,
    SYS_pread64, SYS_write, SYS_writev, SYS_pwrite64, SYS_copy_file_range, SYS_lseek, SYS_close,
    SYS_dup, SYS_dup3, SYS_fcntl, SYS_ioctl, SYS_fstat, SYS_fstatfs, SYS_fsync, SYS_fdatasync,
    SYS_ftruncate, SYS_fallocate, SYS_getdents64, SYS_pipe2, SYS_eventfd2, SYS_ppoll, SYS_pselect6,
    SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_sendmsg, SYS_sendto, SYS_recvmsg,
    SYS_recvfrom, SYS_shutdown, SYS_openat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_faccessat,
    SYS_faccessat2, SYS_readlinkat, SYS_mkdirat, SYS_unlinkat, SYS_renameat, SYS_renameat2,
    SYS_getcwd, SYS_chdir, SYS_umask,
];

/// Older forms of the same, which newer architectures never had.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OLDER: &[c_long] = &[
    SYS_arch_prctl, SYS_alarm, SYS_time, SYS_dup2, SYS_pipe, SYS_poll, SYS_select, SYS_epoll_wait,
    SYS_open, SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_mkdir, SYS_rmdir, SYS_unlink,
    SYS_rename, SYS_getrlimit, SYS_fadvise64, SYS_vfork,
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER: &[c_long] = &[];

/// NVIDIA's driver does not start unless it can listen on a Unix socket. Nothing is accepted.
const LISTENING: &[c_long] =
    &[SYS_socket, SYS_socketpair, SYS_bind, SYS_listen, SYS_getsockopt, SYS_setsockopt];

/// PoCL starts a linker. It cannot leave the process group, and so ends with that.
const SPAWNING: &[c_long] = &[SYS_execve, SYS_wait4, SYS_waitid];

/// With these a tenant's code could change a library's dates, or hold a lock on it.
const TRUSTING: &[c_long] = &[SYS_utimensat, SYS_flock];

pub fn filter(jail: &Jail) -> seccompiler::Result<()> {
    let mut refused = BTreeMap::<_, Vec<_>>::new();
    for (call, tests) in refusals(jail) {
        let condition =
            |(at, test, value)| SeccompCondition::new(at, SeccompCmpArgLen::Dword, test, value);
        let conditions: Vec<_> = tests.into_iter().map(condition).collect::<Result<_, _>>()?;
        let rules = refused.entry(call).or_default();
        if !conditions.is_empty() {
            rules.push(SeccompRule::new(conditions)?);
        }
    }
    apply(refused, SeccompAction::Allow, SeccompAction::Errno(EPERM as u32))?;

    let optional = [
        (LISTENING, jail.has_drivers()),
        (SPAWNING, jail.has_drivers()),
        (TRUSTING, !jail.is_strict()),
    ];
    let optional = optional.into_iter().filter_map(|(calls, is_given)| is_given.then_some(calls));
    let known = [ALWAYS, OLDER].into_iter().chain(optional).flatten();
    apply(
        known.map(|&call| (call, Vec::new())).collect(),
        SeccompAction::Errno(ENOSYS as u32),
        SeccompAction::Allow,
    )
}

fn apply(
    rules: BTreeMap<c_long, Vec<SeccompRule>>,
    otherwise: SeccompAction,
    matched: SeccompAction,
) -> seccompiler::Result<()> {
    let filter = SeccompFilter::new(rules, otherwise, matched, std::env::consts::ARCH.try_into()?)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}

/// A call is refused if all the tests of any one of its entries hold.
fn refusals(jail: &Jail) -> Vec<Refusal> {
    let is = |at: u8, value: c_int| (at, Eq, value as u64);
    let is_not = |at: u8, value: c_int| (at, Ne, value as u64);
    let has = |at: u8, bits: c_int| (at, MaskedEq(bits as u64), bits as u64);
    let lacks = |at: u8, bits: c_int| (at, MaskedEq(bits as u64), 0);
    let own = std::process::id() as c_int;

    let mut all = vec![
        (SYS_kill, vec![is_not(0, own)]),
        (SYS_tgkill, vec![is_not(0, own)]),
        (SYS_prlimit64, vec![is_not(0, 0)]),
        (SYS_setpriority, vec![is_not(0, PRIO_PROCESS as c_int)]),
        // A descriptor's owner is sent signals.
        (SYS_fcntl, vec![is(1, F_SETOWN)]),
        (SYS_fcntl, vec![is(1, F_SETOWN_EX)]),
        (SYS_fcntl, vec![is(1, F_SETLEASE)]),
        (SYS_ioctl, vec![is(1, TIOCSTI as c_int)]),
        (SYS_ioctl, vec![is(1, TIOCLINUX as c_int)]),
    ];
    all.extend(FOREIGN_IOCTLS.map(|family| (SYS_ioctl, vec![(1, MaskedEq(0xff00), family << 8)])));
    all.extend(OUTSIDE_CLONES.map(|flag| (SYS_clone, vec![has(0, flag)])));
    for &(call, flags) in OPENING {
        // Landlock lets any file be opened for neither reading nor writing. Before Linux 6.2 it also
        // lets whatever is opened be emptied.
        let empties = (flags, MaskedEq((O_WRONLY | O_RDWR | O_TRUNC) as u64), O_TRUNC as u64);
        all.extend([empties, has(flags, O_WRONLY | O_RDWR)].map(|test| (call, vec![test])));
    }
    for call in [SYS_socket, SYS_socketpair] {
        // A datagram can be sent to any socket, with no connection.
        let kind = |kind: c_int| (1, MaskedEq(0xf), kind as u64);
        all.extend(
            [is_not(0, AF_UNIX), kind(SOCK_DGRAM), kind(SOCK_RAW)].map(|test| (call, vec![test])),
        );
    }
    if !jail.has_drivers() {
        all.push((SYS_clone, vec![lacks(0, CLONE_THREAD)]));
        #[cfg(target_arch = "x86_64")]
        all.push((SYS_vfork, Vec::new()));
    }
    if jail.is_strict() {
        all.extend([
            (SYS_sched_setaffinity, vec![is_not(0, 0)]),
            (SYS_sched_setscheduler, vec![is_not(0, 0)]),
            (SYS_setpriority, vec![is_not(1, 0)]),
            (SYS_prctl, vec![is(0, PR_SET_PDEATHSIG)]),
            // The gateway shares its doorbells, and must not be made to block on one.
            (SYS_fcntl, vec![is(1, F_SETFL), lacks(2, O_NONBLOCK)]),
            (SYS_ioctl, vec![is(1, FIONBIO as c_int)]),
        ]);
    }
    all
}

const F_SETOWN_EX: c_int = 15;
/// The calls that open files, and the position of their flags.
const OPENING: &[(c_long, u8)] = &[
    (SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (SYS_open, 1),
];
/// The families of requests to sockets and to file systems.
const FOREIGN_IOCTLS: [u64; 4] = [0x89, b'f' as u64, b'X' as u64, 0x94];
/// New namespaces, and a child that would be the gateway's.
const OUTSIDE_CLONES: [c_int; 8] = [
    CLONE_NEWUSER,
    CLONE_NEWNS,
    CLONE_NEWNET,
    CLONE_NEWPID,
    CLONE_NEWIPC,
    CLONE_NEWUTS,
    CLONE_NEWCGROUP,
    CLONE_PARENT,
];
