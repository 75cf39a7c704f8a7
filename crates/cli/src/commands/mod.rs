//! A module for each command, and a few for what they share.

mod bindings;
mod cluster;
mod connections;
mod definitions;
mod delayed;
mod disconnects;
mod exchanges;
mod explain;
mod flags;
mod follow;
mod health;
mod links;
mod manager;
mod messages;
mod permissions;
mod policies;
mod publish;
mod queues;
mod retained;
mod sessions;
mod status;
mod subscribe;
mod tap;
mod undelivered;
mod users;
mod vhosts;

use clap::{Args, Subcommand};
use clap_complete::Shell;

use self::manager::Manager;
use crate::examples;
use crate::failure::{Failure, Result};
use crate::remote::{Remote, RemoteFlags};
use crate::terminal::print_bytes;

// Deferred, so that a broker does not build the flags of commands that it is not running.
#[derive(Subcommand)]
#[command(defer = true)]
#[expect(private_interfaces, reason = "only clap makes one, and only `run` looks into it")]
pub enum Command {
    /// Publishes messages, and waits until the broker has confirmed them
    #[command(after_help = examples![
        "warren pub --topic plant/7/temp 21.5",
        "warren pub --exchange orders --key order.created --persistent --file order.json",
        "tail -f app.log | warren pub --queue logs --lines",
    ])]
    Pub(Invocation<publish::Publish>),
    /// Prints the messages of a topic, an exchange or a queue as they come
    #[command(after_help = examples![
        "warren sub --topic 'plant/+/temp' --retained",
        "warren sub --exchange orders --key 'order.*' --json | jq .key",
        "warren sub --queue jobs --count 10 --timeout 5s",
    ])]
    Sub(Invocation<subscribe::Subscribe>),
    /// Shows a broker's totals, rates and alarms
    #[command(after_help = examples![
        "warren status",
        "warren status --url https://broker:15671 --ca ca.pem --user ann",
    ])]
    Status(Invocation<status::Status>),
    /// Succeeds if the broker is up; needs no login
    #[command(after_help = examples!["warren health", "warren health --ready --url http://broker:15672"])]
    Health(health::Health),
    /// Says where a message would go, and what it would just miss, without publishing it
    #[command(after_help = examples![
        "warren explain --topic plant/7/temp --as fleet --client-id sensor-7",
        "warren explain --exchange orders --key order.created --header region=eu",
    ])]
    Explain(Invocation<explain::Explain>),
    /// Watches what is published to an exchange or a topic, and what becomes of it
    #[command(after_help = examples![
        "warren tap --topic 'plant/#'",
        "warren tap --exchange orders --timeout 1m --json > orders.ndjson",
    ])]
    Tap(Invocation<tap::Tap>),
    /// Lists and manages queues, looks into them, and returns dead letters
    #[command(after_help = examples!["warren queues", "warren queues peek jobs"])]
    Queues(Invocation<Verbs<queues::Verb>>),
    /// Lists and manages exchanges
    #[command(after_help = examples!["warren exchanges", "warren exchanges create orders --type topic"])]
    Exchanges(Invocation<Verbs<exchanges::Verb>>),
    /// Lists and manages bindings
    #[command(after_help = examples![
        "warren bindings",
        "warren bindings create orders jobs --key 'order.*'",
    ])]
    Bindings(Invocation<Verbs<bindings::Verb>>),
    /// Lists and closes the connections of every protocol
    #[command(after_help = examples!["warren connections"])]
    Connections(Invocation<Verbs<connections::Verb>>),
    /// Lists and deletes the sessions of clients that are offline
    #[command(after_help = examples!["warren sessions", "warren sessions delete sensor-7"])]
    Sessions(Invocation<Verbs<sessions::Verb>>),
    /// Lists and deletes retained messages
    #[command(after_help = examples!["warren retained", "warren retained list --topic 'plant/#'"])]
    Retained(Invocation<Verbs<retained::Verb>>),
    /// Lists and cancels delayed messages
    #[command(after_help = examples!["warren delayed", "warren delayed list --exchange later"])]
    Delayed(Invocation<Verbs<delayed::Verb>>),
    /// Lists the recent unroutable, dropped and refused messages, with the reasons
    #[command(after_help = examples!["warren undelivered"])]
    Undelivered(Invocation<Verbs<undelivered::Verb>>),
    /// Lists the connections that have ended recently, with the reasons
    #[command(after_help = examples!["warren disconnects"])]
    Disconnects(Invocation<Verbs<disconnects::Verb>>),
    /// Lists and manages users
    #[command(after_help = examples!["warren users", "warren users create ann --tag management"])]
    Users(Invocation<Verbs<users::Verb>>),
    /// Lists and sets what users may do in a vhost, and with topics
    #[command(after_help = examples![
        "warren permissions",
        "warren permissions set ann --read '.*'",
    ])]
    Permissions(Invocation<Verbs<permissions::Verb>>),
    /// Lists and manages vhosts
    #[command(after_help = examples!["warren vhosts", "warren vhosts create staging"])]
    Vhosts(Invocation<Verbs<vhosts::Verb>>),
    /// Lists and manages policies
    #[command(after_help = examples![
        "warren policies",
        "warren policies set short '^tmp' message-ttl=60000",
    ])]
    Policies(Invocation<Verbs<policies::Verb>>),
    /// Lists and manages the links to other brokers: federation, shovels and MQTT bridges
    #[command(after_help = examples![
        "warren links",
        "warren links set shovel move --file shovel.json",
    ])]
    Links(Invocation<Verbs<links::Verb>>),
    /// Exports and imports all but messages
    #[command(subcommand_required = true, after_help = examples![
        "warren definitions export | warren definitions import - --url http://other:15672",
    ])]
    Definitions(Invocation<Verbs<definitions::Verb>>),
    /// Shows a cluster, and adds, removes and drains its nodes
    #[command(after_help = examples!["warren cluster status", "warren cluster drain b"])]
    Cluster(Invocation<Verbs<cluster::Verb>>),
}

#[derive(Args)]
struct Invocation<A: Args> {
    #[command(flatten)]
    action: A,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: RemoteFlags,
}

// Without a verb, a command lists.
#[derive(Args)]
struct Verbs<V: Subcommand> {
    #[command(subcommand)]
    verb: Option<V>,
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Pub(it) => publish::run(it.action, &Remote::new(it.remote)?, it.json),
            Self::Sub(it) => subscribe::run(it.action, &Remote::new(it.remote)?, it.json),
            Self::Status(it) => it.manage(status::run),
            Self::Health(it) => health::run(it),
            Self::Explain(it) => it.manage(explain::run),
            Self::Tap(it) => it.manage(tap::run),
            Self::Queues(it) => it.manage_by_verb(queues::run),
            Self::Exchanges(it) => it.manage_by_verb(exchanges::run),
            Self::Bindings(it) => it.manage_by_verb(bindings::run),
            Self::Connections(it) => it.manage_by_verb(connections::run),
            Self::Sessions(it) => it.manage_by_verb(sessions::run),
            Self::Retained(it) => it.manage_by_verb(retained::run),
            Self::Delayed(it) => it.manage_by_verb(delayed::run),
            Self::Undelivered(it) => it.manage_by_verb(undelivered::run),
            Self::Disconnects(it) => it.manage_by_verb(disconnects::run),
            Self::Users(it) => it.manage_by_verb(users::run),
            Self::Permissions(it) => it.manage_by_verb(permissions::run),
            Self::Vhosts(it) => it.manage_by_verb(vhosts::run),
            Self::Policies(it) => it.manage_by_verb(policies::run),
            Self::Links(it) => it.manage_by_verb(links::run),
            Self::Cluster(it) => it.manage(|it, manager| cluster::run(it.verb, manager)),
            Self::Definitions(it) => it.manage_by_verb(definitions::run),
        }
    }
}

impl<A: Args> Invocation<A> {
    fn manage(self, run: impl FnOnce(A, &Manager) -> Result) -> Result {
        run(self.action, &Manager::new(Remote::new(self.remote)?, self.json)?)
    }
}

impl<V: Subcommand> Invocation<Verbs<V>> {
    fn manage_by_verb(self, run: fn(V, &Manager) -> Result) -> Result {
        // Parsed, so that its flags get their defaults.
        let listing = || {
            let matches =
                V::augment_subcommands(clap::Command::new("")).get_matches_from(["", "list"]);
            V::from_arg_matches(&matches).map_err(Failure::other)
        };
        self.manage(|Verbs { verb }, manager| run(verb.map_or_else(listing, Ok)?, manager))
    }
}

pub fn print_completions(shell: Shell, mut command: clap::Command) -> Result<(), Failure> {
    // Not straight to stdout, where it would panic at a closed pipe.
    let (mut script, name) = (vec![], command.get_name().to_owned());
    clap_complete::generate(shell, &mut command, name, &mut script);
    print_bytes(&script)
}
