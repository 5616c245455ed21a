//! The agent as a program of its own, which is small enough to build for every CPU. It takes the same arguments as
//! `quorate scheduler`.

use std::process::ExitCode;

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let result = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["scheduler"] => Box::pin(quorate_agent::run(&|line| eprintln!("{line}"))).await,
        ["scheduler", "--check"] => {
            let result = quorate_agent::check().await;
            print!("{}", quorate_agent::write_verdict(result.clone()));
            result
        }
        ["scheduler", "--fetch"] => {
            print!("{}", quorate_agent::fetch().await);
            Ok(())
        }
        _ => {
            eprintln!("usage: quorate-agent scheduler [--check | --fetch]");
            return ExitCode::from(2);
        }
    };
    result.inspect_err(|diagnostic| eprintln!("error: {diagnostic}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
