//! Compares the members' data, by the hash that each has of its keys at one revision.

use futures_util::future::join_all;
use quorate_core::model::{Answer, Code, Diagnostic};

use super::Etcd;
use super::maintenance::Standpoint;

/// How one member's data compares with the others'.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Agreement {
    /// More than half of the members that gave a hash have this one.
    Majority,
    /// Its hash isn't a majority's, or it lacks the revision. There may be no majority at all.
    Differs,
    /// It couldn't be compared, for this reason.
    Unknown(String),
}

/// What came of comparing the data of some members.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comparison {
    pub revision: i64,
    /// In the order in which the members were given.
    pub members: Vec<Agreement>,
}

/// What [`Etcd::hash`] gave.
type Hash = Result<Option<(Standpoint, u32)>, Diagnostic>;

impl Comparison {
    /// Hashes every member at the newest revision that any has shown. Each reads its whole database for that.
    ///
    /// A compaction may come between two members' hashes, so it takes a few tries, and the last is at no fixed
    /// revision: some releases refuse the one that they have compacted to, which is the newest in an idle cluster.
    pub async fn of(members: &[&Etcd]) -> Self {
        Self::after(members, None).await
    }

    /// The same for members that may have just been asked, and have given these answers.
    pub async fn after(members: &[&Etcd], mut given: Option<Vec<Answer>>) -> Self {
        let mut best = Self::unknown(members.len(), "no other member serves");
        for is_last in [false, false, false, true].into_iter().filter(|_| members.len() > 1) {
            let answers = match given.take() {
                Some(given) => given.into_iter().map(Ok).collect(),
                None => join_all(members.iter().map(async |member| member.ask().await.map(|(_, answer)| answer))).await,
            };
            let newest = answers.iter().flatten().map(|answer| answer.revision).max().filter(|_| !is_last);
            let serving = answers.iter().flatten().filter(|answer| answer.serves).count();
            let hashes = join_all(members.iter().zip(answers).map(|(member, answer)| async move {
                if answer?.serves {
                    member.hash(newest).await
                } else {
                    Err(Diagnostic::new(Code::Unhealthy, "it answers no linearizable read"))
                }
            }));
            let next = Self::judge(&hashes.await);
            if next.compared() >= best.compared() {
                best = next;
            }
            if serving < 2 || best.compared() >= serving {
                break;
            }
        }
        best
    }

    /// Whether some member's data is known to differ from another's.
    pub fn has_difference(&self) -> bool {
        self.members.contains(&Agreement::Differs)
    }

    pub fn has_majority(&self) -> bool {
        self.members.contains(&Agreement::Majority)
    }

    /// Whether a snapshot may come from this member: the majority shares its hash, or nothing could be compared.
    pub fn is_trusted(&self, member: usize) -> bool {
        self.members.get(member) == Some(&Agreement::Majority) || self.compared() == 0
    }

    fn compared(&self) -> usize {
        self.members.iter().filter(|it| !matches!(it, Agreement::Unknown(_))).count()
    }

    fn unknown(members: usize, why: &str) -> Self {
        Self { revision: 0, members: vec![Agreement::Unknown(why.to_owned()); members] }
    }

    /// Only hashes that cover the same revisions can be compared, so the largest such group is.
    fn judge(hashes: &[Hash]) -> Self {
        let given = || hashes.iter().flatten().flatten();
        let covered = given().map(|(at, _)| *at).max_by_key(|at| given().filter(|(other, _)| other == at).count());
        let votes = hashes.iter().map(|hash| match hash {
            Err(diagnostic) => Err(diagnostic.message.as_str()),
            Ok(Some((at, _))) if Some(*at) != covered => Err("the members kept compacting"),
            Ok(hash) => Ok(hash.map(|(_, hash)| hash)),
        });
        let votes: Vec<_> = votes.collect();
        let cast = votes.iter().flatten().count();
        let Some(covered) = covered.filter(|_| cast > 1) else {
            let why = votes.iter().find_map(|vote| vote.err());
            return Self::unknown(hashes.len(), why.unwrap_or("no member has the revision"));
        };
        let members = votes.iter().map(|vote| match vote {
            Err(why) => Agreement::Unknown((*why).to_owned()),
            // However many members lack a revision, the one that has it may hold acknowledged writes.
            Ok(Some(_)) if 2 * votes.iter().filter(|other| *other == vote).count() > cast => Agreement::Majority,
            Ok(_) => Agreement::Differs,
        });
        Self { revision: covered.revision, members: members.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter is a hash, and a capital one is from after a compaction. `-` lacks the revision, and `!` failed.
    fn judged(members: &str) -> Comparison {
        let hashes = members.chars().map(|member| match member {
            '!' => Err(Diagnostic::new(Code::Timeout, "it is slow")),
            '-' => Ok(None),
            _ => Ok(Some((Standpoint { compacted: member.is_uppercase().into(), revision: 9 }, member.into()))),
        });
        Comparison::judge(&hashes.collect::<Vec<_>>())
    }

    #[test]
    fn only_the_majoritys_data_is_trusted_once_any_two_are_compared() {
        for (members, agreements, trusted) in [
            ("aaa", "===", "yyy"),
            ("aba", "=x=", "yny"),
            ("a-a", "=x=", "yny"),
            ("a!a", "=?=", "yny"),
            ("aAa", "=?=", "yny"),
            ("ab!", "xx?", "nnn"),
            ("aabb", "xxxx", "nnnn"),
            ("a--", "xxx", "nnn"),
            ("a!!", "???", "yyy"),
            ("aA", "??", "yy"),
        ] {
            let comparison = judged(members);
            let signs = comparison.members.iter().map(|agreement| match agreement {
                Agreement::Majority => '=',
                Agreement::Differs => 'x',
                Agreement::Unknown(_) => '?',
            });
            assert_eq!(signs.collect::<String>(), agreements, "{members}");
            let signs = (0..members.len()).map(|member| if comparison.is_trusted(member) { 'y' } else { 'n' });
            assert_eq!(signs.collect::<String>(), trusted, "{members}");
        }
    }
}
