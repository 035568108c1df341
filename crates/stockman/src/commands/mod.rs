//! One module for each command.

mod access;
mod adopt;
mod apply;
mod artifacts;
mod backup;
mod console;
mod convert;
mod delete;
mod detach;
mod doctor;
pub mod down;
mod effective;
mod get;
mod hibernation;
mod image;
mod kubeconfig;
mod logs;
mod machines;
mod manual;
mod plan;
mod prune;
mod restore;
mod rollout;
mod rotate;
mod scale;
mod shell;
mod site;
mod site_boot;
mod site_init;
mod status;
mod stop;
mod token;
mod up;
mod up_provider;
mod upgrade;
mod why;

use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::{
    cli::{Artifacts, Backup, Cli, Command, Image, Restore, Site},
    home::Home,
    manager,
    session::{Location, NEEDS_THE_HOST},
};

pub async fn run(cli: Cli) -> Result<ExitCode> {
    let is_serving = matches!(cli.command, Command::Serve(_));
    ensure!(
        cli.context.is_none() || cli.kubeconfig.is_some() && !is_serving,
        "--context goes with the --kubeconfig of any command but `serve`; leave it out"
    );
    let any_home = || Home::locate(cli.home.clone(), cli.cache.clone());
    let home = || {
        ensure!(cli.kubeconfig.is_none(), NEEDS_THE_HOST);
        any_home()
    };
    let location = || match cli.kubeconfig.clone() {
        Some(file) => Ok(Location::Kubeconfig { file, context: cli.context.clone() }),
        None => any_home().map(Location::Home),
    };
    let done = match cli.command {
        Command::Agent => match stockman_agent::run().await? {},
        Command::Launch(asked) => manager::launch::launch(&home()?, &asked).await,
        Command::Serve(args) => manager::serve(&any_home()?, cli.kubeconfig.clone(), args).await,
        Command::Up(args) => up::up(&home()?, args).await,
        Command::Stop => stop::stop(&home()?).await,
        Command::Down(args) => down::down(&home()?, args).await,
        Command::Status(args) => status::status(&location()?, args).await,
        Command::Console(args) => console::console(&location()?, args).await,
        Command::Doctor(args) => doctor::doctor(&location()?, args).await,
        Command::Completions { shell } => manual::completions(shell),
        Command::Man { folder } => manual::man(&folder),
        Command::Apply(args) => apply::apply(&location()?, args).await,
        Command::Plan(args) => return plan::plan(&location()?, args).await,
        Command::Why(args) => why::why(&location()?, args).await,
        Command::Pause(selection) => rollout::pause(&location()?, selection).await,
        Command::Resume(args) => rollout::resume(&location()?, args).await,
        Command::Undo(args) => rollout::undo(&location()?, args).await,
        Command::Reboot(args) => machines::reboot(&location()?, args).await,
        Command::Replace(args) => machines::replace(&location()?, args).await,
        Command::Adopt(args) => adopt::adopt(&location()?, args).await,
        Command::Upgrade(args) => upgrade::upgrade(&location()?, args).await,
        Command::Hibernate(args) => hibernation::hibernate(&location()?, args).await,
        Command::Wake(args) => hibernation::wake(&location()?, args).await,
        Command::Rotate(args) => rotate::rotate(&location()?, args).await,
        Command::Detach(args) => detach::detach(&location()?, args).await,
        Command::Renew => detach::renew(),
        Command::Backup(Backup::Create(args)) => backup::create(&location()?, args).await,
        Command::Backup(Backup::List { output }) => backup::list(&location()?, output).await,
        Command::Backup(Backup::Verify(args)) => backup::verify(&location()?, args).await,
        Command::Backup(Backup::Key { rotate }) => backup::key(&location()?, rotate).await,
        Command::Restore(Restore::Cluster(args)) => restore::cluster(&location()?, args).await,
        Command::Restore(Restore::Store(args)) => restore::store(&home()?, args).await,
        Command::Kubeconfig(args) if args.emergency && !args.admin => {
            kubeconfig::emergency_for_machine(&args)
        }
        Command::Kubeconfig(args) if args.emergency => {
            kubeconfig::emergency_for_store(&home()?, &args)
        }
        Command::Convert(args) => convert::convert(&args),
        Command::Get(args) => get::get(&location()?, args).await,
        Command::Scale(args) => scale::scale(&location()?, args).await,
        Command::Delete(args) => delete::delete(&location()?, args).await,
        Command::Kubeconfig(args) => kubeconfig::kubeconfig(&location()?, args).await,
        Command::Access(command) => access::access(&location()?, command).await,
        Command::Site(Site::Init(args)) => site_init::init(*args).await,
        Command::Site(Site::Check { name, boot, output }) => {
            site::check(&location()?, &name, boot, output).await
        }
        Command::Site(Site::Free { name, hosts }) => site::free(&location()?, &name, &hosts).await,
        Command::Token(command) => token::token(&location()?, command).await,
        Command::Shell(args) => return shell::shell(&location()?, args).await,
        Command::Logs(args) => logs::logs(&location()?, args).await,
        Command::Image(Image::Load(args)) => image::load(&location()?, args).await,
        Command::Artifacts(Artifacts::Import { folder }) => artifacts::import(&home()?, folder),
        Command::Artifacts(Artifacts::Fetch { versions }) => {
            artifacts::fetch(&home()?, &versions).await
        }
        Command::Artifacts(Artifacts::Add { version, mirror }) => {
            artifacts::add(&home()?, &version, &mirror).await
        }
    };
    done.map(|()| ExitCode::SUCCESS)
}
