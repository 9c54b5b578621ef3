use super::*;
use crate::events::Query;
use crate::policy::Source;

const PLAN: &str = "levels: [{ name: busy, disable: a }, { name: critical, disable: b }]";

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn configure(board: &Switchboard, levels: &str) {
    let text = format!(
        "
upstreams: {{ shop: {{ servers: 'http://127.0.0.1:1' }} }}
routes:
  pay: {{ match: {{ path: /pay }}, upstream: shop, class: core }}
  a: {{ match: {{ path: /a }}, upstream: shop, class: auxiliary }}
  b: {{ match: {{ path: /b }}, upstream: shop, class: auxiliary }}
  c: {{ match: {{ path: /c }}, upstream: shop, class: auxiliary }}
{levels}"
    );
    let policy = Source::new("policy.yaml", text).policy_with(&figment::Figment::new());
    board.configure(&policy.unwrap(), at(0));
}

fn board() -> Switchboard {
    let board = Switchboard::new(Book::default(), Events::default());
    configure(&board, PLAN);
    board
}

/// Gives an order such as `a off` or `busy` at second `now`.
fn give(board: &Switchboard, words: &str, now: i64, until: Option<i64>) -> Effect {
    let (wish, signature) = order(words, now, until);
    board.order(&wish, &signature, None).unwrap()
}

fn order(words: &str, now: i64, until: Option<i64>) -> (Wish, Signature) {
    let wish = match words.split_once(' ') {
        Some((name, position)) => Wish::Switch {
            name: name.into(),
            off: position == "off",
        },
        None => Wish::Level(words.into()),
    };
    let signature = Signature {
        by: "ops".into(),
        at: at(now),
        reason: None,
        until: until.map(at),
    };
    (wish, signature)
}

fn off(board: &Switchboard) -> String {
    let names = ["a", "b", "c"].into_iter();
    names.filter(|name| board.switch(name).is_off()).collect()
}

#[test]
fn levels_are_cumulative_and_independent_of_switches() {
    let board = board();
    for (now, words, expected, notes) in [
        (1, "critical", "ab", 0),
        (2, "c off", "abc", 0),
        (3, "a on", "abc", 1),
        (4, "busy", "ac", 1),
        (5, "none", "c", 1),
        (6, "c on", "", 0),
    ] {
        let effect = give(&board, words, now, None);
        assert_eq!((&*off(&board), effect.notes.len()), (expected, notes));
    }
}

#[test]
fn neither_a_preview_nor_a_core_route_changes_anything() {
    let board = board();
    give(&board, "busy", 1, None);
    let (wish, signature) = order("critical", 2, None);
    let effect = board.preview(&wish, signature).unwrap();
    assert_eq!(effect.routes, [("b".to_owned(), true)]);
    let (wish, signature) = order("pay off", 3, None);
    assert!(board.order(&wish, &signature, None).is_err());
    assert_eq!((&*off(&board), board.book().0.len()), ("a", 1));
}

#[test]
fn a_timed_order_gives_way_to_what_it_replaced() {
    let board = board();
    give(&board, "busy", 1, None);
    give(&board, "critical", 2, Some(10));
    give(&board, "critical", 3, Some(20));
    assert_eq!(board.lapse(at(3), at(19)), Some(at(20)));
    assert_eq!(off(&board), "ab");
    assert_eq!(board.lapse(at(19), at(20)), None);
    assert_eq!(off(&board), "a");
    let events = board.events.page(&Query::default()).events;
    assert_eq!(events[3].message, "time is up: the level is `busy`");
}

#[test]
fn repeating_an_order_with_a_time_makes_it_lapse() {
    let board = board();
    give(&board, "c off", 1, None);
    give(&board, "c off", 2, Some(10));
    board.lapse(at(2), at(10));
    assert_eq!(off(&board), "");
}

#[test]
fn removing_the_level_in_force_from_the_policy_turns_nothing_on() {
    let board = board();
    give(&board, "critical", 1, None);
    configure(&board, "");
    assert_eq!(off(&board), "ab");
    assert_eq!(board.report(at(2)).level.unwrap().rank, None);
}

#[test]
fn replicas_agree_on_the_later_order_even_with_a_slow_clock() {
    let (one, other) = (board(), board());
    give(&one, "a off", 100, None);
    give(&one, "b off", 100, None);
    other.merge(&one.book(), at(50));
    give(&other, "a on", 50, None);
    other.merge(&one.book(), at(50));
    one.merge(&other.ahead_of(&one.book()), at(100));
    one.merge(&Book::default(), at(100));
    assert_eq!((&*off(&one), &*off(&other)), ("b", "b"));
    assert_eq!(one.book(), other.book());
}

#[test]
fn a_shorter_order_warns_and_one_that_crossed_another_stops() {
    let board = board();
    let (wish, signature) = order("c off", 2, Some(10));
    let previewed = board.preview(&wish, signature.clone()).unwrap().replaces;
    give(&board, "c off", 1, None);
    let why = "another order has come since the preview: the switch `c` is off, by ops";
    let crossed = board.order(&wish, &signature, Some(previewed));
    assert_eq!(crossed.unwrap_err(), Rejected::Conflict(why.into()));
    assert_eq!(board.lapse(at(2), at(3)), None);

    let again = board.preview(&wish, signature.clone()).unwrap();
    let warning = "this cuts short the order of ops, which was to last until it is changed";
    assert_eq!(again.notes[0], warning);
    board
        .order(&wish, &signature, Some(again.replaces))
        .unwrap();
    assert!(!give(&board, "c off", 3, Some(20)).notes[0].contains("cuts short"));
}

fn schedule(board: &Switchboard, level: &str, start: i64, until: Option<i64>) -> Effect {
    let (_, signature) = order(level, 1, until);
    (board.order(&Wish::Schedule(level.into(), at(start)), &signature, None)).unwrap()
}

#[test]
fn scheduled_levels_begin_alike_on_replicas_that_are_cut_off() {
    let (one, other) = (board(), board());
    schedule(&one, "busy", 10, None);
    let effect = schedule(&one, "critical", 20, Some(30));
    assert_eq!(effect.routes, [("b".to_owned(), true)]);
    schedule(&one, "none", 40, None);
    other.merge(&one.book(), at(1));
    for (now, expected) in [(9, ""), (10, "a"), (25, "ab"), (30, "a"), (40, "")] {
        for board in [&one, &other] {
            board.begin(at(now));
            assert_eq!(off(board), expected, "at {now}");
        }
        assert_eq!(one.book(), other.book());
    }
}

#[test]
fn a_scheduled_level_begins_after_a_restart_but_undoes_no_later_order_and_can_be_cancelled() {
    let board = board();
    schedule(&board, "busy", 10, None);
    schedule(&board, "critical", 30, None);
    assert_eq!((board.begin(at(15)), &*off(&board)), (Some(at(30)), "a"));
    assert!(give(&board, "none", 16, None).notes[0].contains("will be `critical` from"));
    let (_, signature) = order("critical", 17, None);
    board
        .order(&Wish::Cancel("critical".into()), &signature, None)
        .unwrap();
    assert_eq!((board.begin(at(35)), &*off(&board)), (None, ""));
}
