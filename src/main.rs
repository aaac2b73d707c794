fn main() -> std::process::ExitCode {
    epyctop::run()
}
