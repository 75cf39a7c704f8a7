//! The `warren` command.

/// A message takes two small allocations, and is often freed by another thread than made it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    warrenmq::run_command()
}
