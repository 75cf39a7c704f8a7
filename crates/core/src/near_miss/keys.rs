//! Near misses of binding keys and filters: a match is tried again with slips forgiven, and those
//! that it cannot do without are the diagnosis.

use super::{Diagnosis, Slip};
use crate::status::is_hidden;
use crate::{Pattern, Separator, Subject};

/// The places between a key's words are the bits of one integer.
const WORDS_MAX: usize = 64;
/// Longer words are not compared for spelling or searched for wildcards.
const WORD_BYTES_MAX: usize = 64;
const SEPARATORS: [char; 2] = ['.', '/'];
const PUNCTUATION: [char; 5] = ['.', '/', '_', '-', ':'];

/// Any of these may come together.
const SMALL_SLIPS: [Slip; 3] = [Slip::Case, Slip::Whitespace, Slip::Wildcard];
/// With two of these, almost any pattern would be near.
const LARGE_SLIPS: [Slip; 5] =
    [Slip::Punctuation, Slip::OneWord, Slip::Spelling, Slip::Length, Slip::Prefix];

#[derive(Clone, Copy, Default)]
struct Slips(u16);

impl Slips {
    fn has(self, slip: Slip) -> bool {
        self.0 & (1 << slip as u16) != 0
    }

    fn toggled(self, slip: Slip) -> Self {
        Self(self.0 ^ (1 << slip as u16))
    }
}

/// A subject, split in each of the ways in which a pattern may see it.
pub(crate) struct Key<'a> {
    subject: &'a Subject,
    for_dots: Vec<&'a str>,
    for_slashes: Vec<&'a str>,
    /// At either separator, and without empty words.
    loosely: Vec<&'a str>,
    /// The same at any punctuation, unless that makes too many.
    in_pieces: Option<Vec<&'a str>>,
}

/// A pattern, as its exchange reads it.
struct Suspect<'a> {
    pattern: &'a Pattern,
    has_wildcards: bool,
}

impl<'a> Key<'a> {
    /// `None` if it has too many words to be examined.
    pub(crate) fn new(subject: &'a Subject) -> Option<Self> {
        let words = |separator| subject.words(separator).flat_map(str::from_utf8).collect();
        (subject.text.split(SEPARATORS).count() <= WORDS_MAX).then(|| Self {
            subject,
            for_dots: words(Separator::Dot),
            for_slashes: words(Separator::Slash),
            loosely: loose_words(&subject.text).collect(),
            in_pieces: Some(Vec::from_iter(pieces(&subject.text)))
                .filter(|it| it.len() <= WORDS_MAX),
        })
    }

    /// For a pattern that does not match. Only a topic exchange `has_wildcards`.
    pub(crate) fn diagnose(&self, pattern: &Pattern, has_wildcards: bool) -> Option<Diagnosis> {
        if !pattern.text.is_empty() && pieces(&pattern.text).next().is_none() {
            return None;
        }
        let suspect = Suspect { pattern, has_wildcards };
        let small = SMALL_SLIPS.into_iter().fold(Slips::default(), Slips::toggled);
        let mut forgiven = [small]
            .into_iter()
            .chain(LARGE_SLIPS.map(|large| small.toggled(large)))
            .flat_map(|slips| [slips, slips.toggled(Slip::Separator)])
            .find(|&slips| self.matches(&suspect, slips))?;
        for slip in SMALL_SLIPS {
            if self.matches(&suspect, forgiven.toggled(slip)) {
                forgiven = forgiven.toggled(slip);
            }
        }
        let slips = [Slip::Separator].into_iter().chain(SMALL_SLIPS).chain(LARGE_SLIPS);
        let slips = slips.filter(|&slip| forgiven.has(slip));
        let mut diagnosis = Vec::from_iter(slips.map(|it| (it, self.describe(it, &suspect))));
        if diagnosis.is_empty() && self.hides_from(pattern) {
            let text = "A pattern that starts with a wildcard leaves out this topic, which starts \
                with '$'.";
            diagnosis.push((Slip::Wildcard, text.into()));
        }
        (!diagnosis.is_empty()).then_some(diagnosis)
    }

    fn hides_from(&self, pattern: &Pattern) -> bool {
        match pattern.separator {
            Separator::Dot => is_hidden(self.subject),
            Separator::Slash => self.subject.text.starts_with('$'),
        }
    }

    fn matches(&self, suspect: &Suspect<'_>, forgiven: Slips) -> bool {
        let pattern = suspect.pattern;
        if forgiven.has(Slip::Punctuation) {
            let matches = |words| suspect.matches(pieces(&pattern.text), words, forgiven);
            return self.in_pieces.as_deref().is_some_and(matches);
        }
        match forgiven.has(Slip::Separator) {
            true => suspect.matches(loose_words(&pattern.text), &self.loosely, forgiven),
            false => suspect.matches(pattern.words(), self.words_for(pattern), forgiven),
        }
    }

    fn words_for(&self, pattern: &Pattern) -> &[&'a str] {
        match pattern.separator {
            Separator::Dot => &self.for_dots,
            Separator::Slash => &self.for_slashes,
        }
    }

    fn describe(&self, slip: Slip, suspect: &Suspect<'_>) -> String {
        let Suspect { pattern, has_wildcards } = *suspect;
        let (wanted, key) = (&pattern.text, self.subject.written_with(pattern.separator));
        let (ours, theirs, one, other, unit) = match pattern.separator {
            Separator::Dot => ('.', '/', "*", "+", "word"),
            Separator::Slash => ('/', '.', "+", "*", "level"),
        };
        let has_word = |word| loose_words(wanted).any(|it| it.trim() == word);
        match slip {
            Slip::Separator if wanted.contains(theirs) => {
                format!("'{wanted}' has '{theirs}' where the separator '{ours}' belongs.")
            }
            Slip::Separator if key.contains(theirs) => {
                format!("'{key}' has '{theirs}' where the separator '{ours}' belongs.")
            }
            Slip::Separator => format!(
                "A separator at either end, or two in a row, make an empty {unit}, in which \
                 '{wanted}' and '{key}' differ."
            ),
            Slip::Punctuation => {
                format!(
                    "'{wanted}' and '{key}' differ in punctuation, and only '{ours}' separates."
                )
            }
            Slip::Prefix => {
                format!("'{key}' has one more {unit} in front than '{wanted}' expects.")
            }
            Slip::Case => format!("'{wanted}' and '{key}' differ in letter case."),
            Slip::Whitespace => format!("'{wanted}' and '{key}' differ in white space."),
            Slip::Wildcard if !has_wildcards => {
                format!("Only a topic exchange has wildcards, so '{wanted}' stands for itself.")
            }
            Slip::Wildcard if has_word(other) => {
                format!("The wildcard for one {unit} is '{one}' here, and not '{other}'.")
            }
            Slip::Wildcard => {
                format!("A wildcard must be a whole {unit}, so in '{wanted}' it stands for itself.")
            }
            Slip::OneWord => format!(
                "'{one}' matches one {unit} only, so '{wanted}' does not fit the {} of '{key}'; \
                 '#' matches any number.",
                counted(self.words_for(pattern).len(), unit)
            ),
            Slip::Spelling => format!("'{wanted}' and '{key}' differ slightly in spelling."),
            _ if has_word("#") => format!("'{key}' goes on after '{wanted}' has ended."),
            _ if wanted.is_empty() => "An empty binding key matches only an empty key.".into(),
            _ => format!(
                "'{wanted}' has {} and '{key}' has {}, and only a whole key can match.",
                counted(pattern.words().count(), unit),
                self.words_for(pattern).len(),
            ),
        }
    }
}

impl Suspect<'_> {
    fn matches<'w>(
        &self,
        wanted: impl Iterator<Item = &'w str>,
        words: &[&str],
        forgiven: Slips,
    ) -> bool {
        let (end, is_lax) = (1u128 << words.len(), forgiven.has(Slip::Wildcard));
        let all = end | (end - 1);
        let own_wildcard = if self.pattern.separator == Separator::Dot { "*" } else { "+" };
        // Bit n is set if the pattern so far can match the first n words.
        let (mut reached, mut before) = (1u128 << u8::from(forgiven.has(Slip::Prefix)), 0);
        let (mut has_any, mut has_literal) = (false, false);
        for wanted in wanted {
            if reached == 0 {
                return false;
            }
            let wanted = if forgiven.has(Slip::Whitespace) { wanted.trim() } else { wanted };
            let is_any = wanted == "#" && (self.has_wildcards || is_lax);
            let is_one = (self.has_wildcards && wanted == own_wildcard)
                || (is_lax && matches!(wanted, "*" | "+"));
            (before, has_any) = (reached, has_any || is_any);
            has_literal |= !is_any && !is_one;
            reached = if is_any || (is_one && forgiven.has(Slip::OneWord)) {
                all << reached.trailing_zeros()
            } else {
                let fits = |&place: &usize| {
                    reached & (1 << place) != 0 && (is_one || agree(wanted, words[place], forgiven))
                };
                (0..words.len()).filter(fits).map(|place| 2 << place).sum()
            } & all;
        }
        // The key goes on past the pattern, or lacks only the pattern's last word.
        let is_of_other_length =
            reached != 0 || (before & end != 0 && !has_any && !words.is_empty());
        (reached & end != 0 && (has_literal || !forgiven.has(Slip::Prefix)))
            || (forgiven.has(Slip::Length) && is_of_other_length)
    }
}

fn agree(wanted: &str, word: &str, forgiven: Slips) -> bool {
    let word = if forgiven.has(Slip::Whitespace) { word.trim() } else { word };
    let fold = |text| str::chars(text).flat_map(char::to_lowercase);
    let is_short = wanted.len().max(word.len()) <= WORD_BYTES_MAX;
    wanted == word
        || (forgiven.has(Slip::Case) && fold(wanted).eq(fold(word)))
        || (forgiven.has(Slip::Wildcard) && is_short && fits_glob(wanted, word))
        || (forgiven.has(Slip::Spelling) && is_short && is_misspelt(wanted, word))
        || (forgiven.has(Slip::Spelling)
            && forgiven.has(Slip::Case)
            && is_short
            && is_misspelt(&wanted.to_lowercase(), &word.to_lowercase()))
}

/// As `temp*` would fit `temperature` in a shell.
fn fits_glob(wanted: &str, word: &str) -> bool {
    let ends = wanted.split_once(['*', '#']).filter(|_| wanted.len() > 1);
    ends.is_some_and(|(start, end)| word.strip_prefix(start).is_some_and(|it| it.ends_with(end)))
}

/// Words that differ only in their digits are more likely two devices than a slip.
fn is_misspelt(wanted: &str, word: &str) -> bool {
    let letters = |text| str::chars(text).filter(|it| !it.is_ascii_digit());
    let edits_max = (wanted.len().min(word.len()) / 4).min(2);
    wanted.len().abs_diff(word.len()) <= edits_max
        && !letters(wanted).eq(letters(word))
        && strsim::osa_distance(wanted, word) <= edits_max
}

fn loose_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(SEPARATORS).filter(|word| !word.is_empty())
}

fn pieces(text: &str) -> impl Iterator<Item = &str> {
    text.split(PUNCTUATION).filter(|word| !word.is_empty())
}

fn counted(count: usize, unit: &str) -> String {
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::Slip::*;
    use super::*;

    fn slips(pattern: &Pattern, subject: &Subject, has_wildcards: bool) -> Vec<Slip> {
        let diagnosis = Key::new(subject).and_then(|key| key.diagnose(pattern, has_wildcards));
        diagnosis.into_iter().flatten().map(|(slip, _)| slip).collect()
    }

    #[test]
    fn a_binding_key_is_near_by_the_slips_that_it_needs_forgiven() {
        let cases: [(&str, &str, &[Slip]); 32] = [
            ("plant.*", "plant.7.temp", &[OneWord]),
            ("plant.*.temp", "plant.temp", &[OneWord]),
            ("plant/7/temp", "plant.7.temp", &[Separator]),
            ("plant.*.temp", "plant/7/temp", &[Separator]),
            ("plant/#", "plant.7.temp", &[Separator]),
            ("plant.temp.", "plant.temp", &[Separator]),
            ("plant/+/temp", "plant.7.temp", &[Separator, Wildcard]),
            ("plant.+.temp", "plant.7.temp", &[Wildcard]),
            ("plant.temp*", "plant.temperature", &[Wildcard]),
            ("Plant.#", "plant.7", &[Case]),
            ("ÉTÉ.#", "été.7", &[Case]),
            ("Plant.*", "plant.7.temp", &[Case, OneWord]),
            ("plant.# ", "plant.7", &[Whitespace]),
            ("plant.7", "plant.7\n", &[Whitespace]),
            ("order.created", "orders.created", &[Spelling]),
            ("orders.craeted", "orders.created", &[Spelling]),
            ("plant", "plant.7.temp", &[Length]),
            ("plant.7.temp", "plant.7", &[Length]),
            ("", "plant", &[Length]),
            ("#.temp", "plant.temp.max", &[Length]),
            ("plant.7.temp", "plant_7_temp", &[Punctuation]),
            ("order_created.#", "order-created.eu", &[Punctuation]),
            ("plant.*.temp", "v1.plant.7.temp", &[Prefix]),
            ("ORDER.created", "orders.created", &[Case, Spelling]),
            ("#.error", "plant.7.temp", &[]),
            ("plant.#.error", "plant.7.temp", &[]),
            ("billing.#", "v1.plant.7", &[]),
            ("plant.8.temp", "plant.7.temp", &[]),
            ("sensor12.#", "sensor13.temp", &[]),
            ("orders.eu", "orders.us", &[]),
            ("billing.*", "plant.7.temp", &[]),
            ("plant", "", &[]),
        ];
        for (pattern, key, expected) in cases {
            let found = slips(&Pattern::dotted(pattern), &Subject::dotted(key), true);
            assert_eq!(found, expected, "{pattern:?} against {key:?}");
        }
    }

    #[test]
    fn a_filter_is_near_in_its_own_terms() {
        let cases: [(&str, &str, &[Slip]); 6] = [
            ("plant/+", "plant/7/temp", &[OneWord]),
            ("plant/*/temp", "plant/7/temp", &[Wildcard]),
            ("plant.7.temp", "plant/7/temp", &[Separator]),
            ("/plant/#", "plant/7", &[Separator]),
            ("Plant/+", "plant/v1.2", &[Case]),
            ("#", "$state/up", &[Wildcard]),
        ];
        for (filter, topic, expected) in cases {
            let found = slips(&Pattern::slashed(filter).unwrap(), &Subject::slashed(topic), true);
            assert_eq!(found, expected, "{filter:?} against {topic:?}");
        }
    }

    #[test]
    fn a_wildcard_on_a_direct_exchange_is_a_slip() {
        for pattern in ["orders.*", "#"] {
            let found = slips(&Pattern::dotted(pattern), &Subject::dotted("orders.eu"), false);
            assert_eq!(found, [Wildcard], "{pattern}");
        }
    }

    #[test]
    fn a_key_is_examined_up_to_its_limit_of_words() {
        let key = |words| Subject::dotted(vec!["a"; words].join("."));
        assert_eq!(slips(&Pattern::dotted("A.#"), &key(WORDS_MAX), true), [Case]);
        assert_eq!(slips(&Pattern::dotted("A.#"), &key(WORDS_MAX + 1), true), []);
    }
}
