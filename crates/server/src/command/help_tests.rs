use clap::{CommandFactory, Parser};

use super::Arguments;

/// The commands of a pipeline that are Warren's, without their redirections.
fn invocations(example: &str) -> Vec<Vec<String>> {
    let words = shlex::split(example).unwrap();
    let commands = words.split(|word| matches!(word.as_str(), "|" | ">" | "<"));
    commands.filter(|it| it[0] == "warren").map(Vec::from).collect()
}

fn check_examples(command: &clap::Command, path: &str) {
    let help = command.get_after_help().unwrap_or_else(|| panic!("{path} has none")).to_string();
    assert!(help.contains(path), "{path} has only those of other commands");
    for words in help.lines().skip(1).flat_map(invocations) {
        // clap counts a request for help as an error, but one for stdout.
        let error = Arguments::try_parse_from(&words).err().filter(clap::Error::use_stderr);
        assert!(error.is_none(), "{words:?}: {error:?}");
    }
    for verb in command.get_subcommands().filter(|it| it.get_name() != "help") {
        check_examples(verb, &format!("{path} {}", verb.get_name()));
    }
}

#[test]
fn every_help_has_examples_that_parse() {
    let mut command = Arguments::command();
    command.build();
    check_examples(&command, "warren");
}
