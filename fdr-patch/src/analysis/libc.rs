//! Which functions of the C library the option `libc` records, and what they are called.

use std::collections::{BTreeMap, HashSet};

use fdr_core::names::Glob;
use object::{Object, ObjectSymbol, SymbolKind};

use crate::arch::code::Code;
use crate::arch::step;
use crate::elf::Elf;

/// Those that can block. Each has the name here that people call it by. One that only jumps to another, as
/// `waitpid` does to `wait4`, is left out, since its frame would end before the wait.
const BLOCKING: &str = "\
    read readv pread preadv preadv2 write writev pwrite pwritev pwritev2 sendfile splice copy_file_range \
    open openat creat close rename renameat unlink unlinkat mkdir rmdir fstatat statx getdents64 \
    ftruncate truncate fallocate posix_fallocate flock lockf fcntl ioctl \
    fsync fdatasync sync syncfs sync_file_range msync \
    accept accept4 connect recv recvfrom recvmsg recvmmsg send sendto sendmsg sendmmsg \
    poll ppoll select pselect epoll_wait epoll_pwait epoll_pwait2 \
    sleep usleep nanosleep clock_nanosleep pause sched_yield sigsuspend sigwait sigtimedwait \
    pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait pthread_barrier_wait \
    semtimedop msgrcv msgsnd mq_timedreceive mq_timedsend \
    fork posix_spawn posix_spawnp popen wait4 waitid \
    mmap munmap mremap mlock mlockall \
    getaddrinfo getnameinfo gethostbyname gethostbyname_r gethostbyaddr_r getpwnam_r getpwuid_r getgrnam_r \
    getgrgid_r dlopen syscall";

/// Functions that wait only in a helper without a name, with what that helper is called. It alone is recorded,
/// so a lock that is free costs nothing.
const WAITING_IN_HELPERS: [(&str, &str); 7] = [
    ("pthread_join", "pthread_join"),
    ("system", "system"),
    ("sem_timedwait", "sem_timedwait (contended)"),
    ("pthread_mutex_lock", "pthread_mutex_lock (contended)"),
    ("pthread_rwlock_wrlock", "pthread_rwlock_lock (contended)"),
    ("sem_clockwait", "sem_clockwait (contended)"),
    ("sem_wait", "sem_wait (contended)"),
];

/// The functions without a name that the code at `addresses` calls or, if there are none, jumps to.
fn helpers(code: &mut Code<'_>, addresses: std::ops::Range<u64>, named: &HashSet<u64>) -> Vec<u64> {
    let (mut called, mut jumped_to) = step::ways_out(code, addresses);
    for targets in [&mut called, &mut jumped_to] {
        targets.retain(|target| !named.contains(target));
    }
    if called.is_empty() { jumped_to } else { called }
}

/// The name of each function that is to be recorded, by its address.
pub fn chosen(elf: &Elf<'_>, globs: &[Glob]) -> BTreeMap<u64, String> {
    let functions = elf
        .dynamic_symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition());
    let mut functions: Vec<_> =
        functions.filter_map(|symbol| Some((symbol.name().ok()?, symbol))).collect();
    // Of several names for one function, the shortest comes last and stays.
    functions.sort_by_key(|(name, _)| std::cmp::Reverse(name.len()));
    let blocking: HashSet<_> = BLOCKING.split_whitespace().collect();
    let named = functions.iter().map(|(_, symbol)| symbol.address()).collect();
    let mut code = Code::new(elf);
    let mut chosen = BTreeMap::new();
    for (name, symbol) in &functions {
        let start = symbol.address();
        if blocking.contains(name) || globs.iter().any(|glob| glob.matches(name)) {
            chosen.insert(start, (*name).to_owned());
        }
        if let Some((_, label)) = WAITING_IN_HELPERS.iter().find(|(own, _)| own == name) {
            let helpers = helpers(&mut code, start..start + symbol.size(), &named);
            chosen.extend(helpers.into_iter().map(|helper| (helper, (*label).to_owned())));
        }
    }
    chosen
}
