use super::*;

const A: ServerId = ServerId(0);
const B: ServerId = ServerId(1);
const C: ServerId = ServerId(2);

fn equals(count: u64) -> Vec<Member> {
    (0..count).map(ServerId).map(Member::equal).collect()
}

fn weighted(weights: &[u32]) -> Vec<Member> {
    let member = |(weight, id): (&u32, u64)| Member {
        id: ServerId(id),
        group: id,
        weight: Some(*weight),
    };
    weights.iter().zip(0..).map(member).collect()
}

fn start(members: &[Member], sticky: bool) -> Servers {
    let mut servers = Servers::new(1);
    servers.set(members, sticky, 0.0);
    servers
}

fn payment(caller: u64) -> ServerNeeds<'static> {
    ServerNeeds {
        core: true,
        caller,
        ..ServerNeeds::default()
    }
}

fn auxiliary() -> ServerNeeds<'static> {
    ServerNeeds {
        telling: true,
        ..ServerNeeds::default()
    }
}

/// The percentage that each server gets of many callers' payments at one moment.
fn split<const N: usize>(servers: &mut Servers, now: Seconds) -> [u64; N] {
    let mut counts = [0; N];
    for caller in 0..10_000 {
        let id = servers.pick(payment(caller), now).unwrap();
        counts[usize::try_from(id.0).unwrap()] += 1;
    }
    counts.map(|count: u64| count.div_ceil(100))
}

#[track_caller]
fn assert_near<const N: usize>(found: [u64; N], expected: [u64; N]) {
    let near = |(a, b): (&u64, u64)| a.abs_diff(b) <= b.min(2);
    assert!(found.iter().zip(expected).all(near), "{found:?}");
}

/// One whole call, as the gateway reports it. `Sign::Stuck` stands for one that is never answered.
fn call(
    servers: &mut Servers,
    wish: ServerNeeds,
    now: Seconds,
    sign: impl Fn(ServerId) -> Sign,
) -> ServerId {
    let id = servers.pick(wish, now).unwrap();
    let (sign, end) = (sign(id), now + 0.005);
    servers.occupy(id);
    if sign == Sign::Stuck {
        servers.observe(id, Sign::Late, now, now + 0.002);
    } else {
        servers.attribute(id, wish.caller, false, sign == Sign::Failed, end);
    }
    servers.observe(id, sign, now, end);
    servers.release(id, (sign == Sign::Prompt).then_some(0.005));
    id
}

/// `count` payments, one at a time at 100 a second. Both functions take a payment's number.
fn pay(
    servers: &mut Servers,
    (from, count): (Seconds, u32),
    caller: impl Fn(u32) -> u64,
    sign: impl Fn(u32, ServerId) -> Sign,
) -> Vec<ServerId> {
    let one = |number: u32| {
        let now = from + f64::from(number) / 100.0;
        call(servers, payment(caller(number)), now, |id| sign(number, id))
    };
    (0..count).map(one).collect()
}

fn only(bad: ServerId, sign: Sign) -> impl Fn(u32, ServerId) -> Sign {
    move |_, id| if id == bad { sign } else { Sign::Prompt }
}

fn trouble(servers: &Servers, id: ServerId) -> Option<Trouble> {
    servers.view(id, 0.0).unwrap().trouble
}

#[test]
fn a_sick_server_is_ejected_though_calls_come_one_at_a_time() {
    for (sign, why, most) in [
        (Sign::Stuck, Trouble::Late, 5),
        (Sign::Failed, Trouble::Failing, 16),
    ] {
        for (members, sticky) in [
            (equals(3), false),
            (equals(3), true),
            (weighted(&[1, 9]), false),
        ] {
            for callers in [1, 1000] {
                let mut servers = start(&members, sticky);
                pay(&mut servers, (1.0, 100), u64::from, |_, _| Sign::Prompt);
                let bad = servers.pick(payment(0), 2.0).unwrap();
                // A lone sticky caller gives the peers nothing to show.
                let caller = |n: u32| u64::from(n % if sticky { 1000 } else { callers });
                let went = pay(&mut servers, (5.0, 500), caller, only(bad, sign));
                assert_eq!(trouble(&servers, bad), Some(why), "{members:?} {sticky}");
                let lost = went.iter().filter(|id| **id == bad).count();
                assert!(lost <= most || members.len() == 2, "{why:?}: {lost}");
            }
        }
    }
}

#[test]
fn trouble_that_all_share_ejects_none_whatever_their_weights() {
    for sign in [Sign::Stuck, Sign::Failed] {
        for members in [equals(3), weighted(&[99, 1])] {
            let mut servers = start(&members, false);
            pay(&mut servers, (1.0, 5000), u64::from, |_, _| Sign::Prompt);
            pay(&mut servers, (51.0, 1000), u64::from, |_, _| sign);
            assert_eq!(servers.changes(), [], "{sign:?} {members:?}");
        }
    }
}

#[test]
fn one_caller_cannot_eject_a_server_that_serves_others() {
    for sign in [Sign::Stuck, Sign::Failed] {
        for sticky in [false, true] {
            let mut servers = start(&equals(3), sticky);
            pay(&mut servers, (1.0, 100), u64::from, |_, _| Sign::Prompt);
            let caller = |n: u32| if n.is_multiple_of(10) { n.into() } else { 1 };
            let result = |n: u32, _| if caller(n) == 1 { sign } else { Sign::Prompt };
            pay(&mut servers, (2.0, 1000), caller, result);
            assert_eq!(servers.changes(), [], "{sign:?} {sticky}");
        }
    }
}

#[test]
fn at_most_half_are_ejected() {
    let mut servers = start(&equals(5), false);
    let sign = |_, id: ServerId| if id.0 < 3 { Sign::Failed } else { Sign::Prompt };
    pay(&mut servers, (1.0, 900), u64::from, sign);
    assert_eq!(servers.changes().len(), 2);
}

#[test]
fn auxiliary_calls_bring_a_server_back_and_payments_follow_gradually() {
    let mut servers = start(&equals(3), false);
    servers.judge(A, Some(Trouble::Late), 1.0);
    assert_near(split(&mut servers, 20.0), [0, 50, 50]);
    for now in [21.0, 21.1, 21.2] {
        assert_eq!(call(&mut servers, auxiliary(), now, |_| Sign::Prompt), A);
    }
    assert_eq!(servers.changes(), [(A, Some(Trouble::Late)), (A, None)]);
    for (now, share) in [(21.3, 4), (26.2, 18), (31.3, 33)] {
        assert_near([split::<3>(&mut servers, now)[0]], [share]);
    }
}

#[test]
fn a_server_that_no_call_can_vouch_for_is_left_to_the_gateways_own_probe() {
    let ejected = || {
        let mut servers = start(&equals(2), false);
        servers.judge(A, Some(Trouble::Late), 1.0);
        servers
    };
    assert_eq!(ejected().stranded(false, 10.0), []);
    assert_eq!(ejected().stranded(false, 11.0), [A]);

    let mut alone = ejected();
    alone.set(&equals(1), false, 2.0);
    assert_eq!(alone.stranded(false, 11.0), [A]);

    for (sign, stranded) in [
        (Sign::Failed, &[A][..]),
        (Sign::Answered, &[A]),
        (Sign::Stuck, &[]),
    ] {
        let mut probed = ejected();
        for second in 2..40 {
            call(&mut probed, auxiliary(), second.into(), |_| sign);
        }
        assert_eq!(probed.stranded(false, 40.0), stranded, "{sign:?}");
    }
}

#[test]
fn when_all_are_bad_all_are_used() {
    for why in [Trouble::Unreachable, Trouble::NotReady, Trouble::Late] {
        let mut servers = start(&equals(2), false);
        for id in [A, B] {
            servers.mark(id, why, true, 1.0);
        }
        assert_near(split(&mut servers, 20.0), [50, 50]);
    }
}

#[test]
fn a_weight_is_a_share_whatever_the_load_while_its_server_is_well() {
    let mut servers = start(&weighted(&[9, 1, 0]), false);
    (0..500).for_each(|_| servers.occupy(A));
    assert_near(split(&mut servers, 1.0), [90, 10, 0]);
    servers.mark(A, Trouble::NotReady, true, 2.0);
    assert_near(split(&mut servers, 2.0), [0, 100, 0]);
    servers.mark(B, Trouble::NotReady, true, 2.0);
    assert_near(split(&mut servers, 2.0), [0, 0, 100]);
}

#[test]
fn servers_that_warm_up_together_keep_their_weights() {
    let mut servers = start(&[Member::equal(ServerId(7))], false);
    call(&mut servers, payment(0), 1.0, |_| Sign::Prompt);
    servers.set(&weighted(&[1, 9]), false, 2.0);
    assert!(servers.view(A, 2.0).unwrap().warming);
    assert_near(split(&mut servers, 2.0), [10, 90]);
}

#[test]
fn sticky_callers_return_to_a_warming_server_a_few_at_a_time() {
    let mut servers = start(&equals(2), true);
    servers.mark(A, Trouble::NotReady, true, 1.0);
    servers.mark(A, Trouble::NotReady, false, 20.0);
    for (now, share) in [(20.0, 5), (25.0, 28), (30.0, 50)] {
        assert_near(split(&mut servers, now), [share, 100 - share]);
    }
}

#[test]
fn a_call_moves_on_to_servers_that_it_has_not_tried() {
    let mut servers = start(&equals(3), false);
    servers.mark(C, Trouble::Unreachable, true, 1.0);
    let mut next = |avoid| {
        servers.pick(
            ServerNeeds {
                avoid,
                ..payment(0)
            },
            1.0,
        )
    };
    assert_eq!(
        [next(&[A]), next(&[A, B]), next(&[A, B, C])],
        [Some(B), Some(C), None]
    );
}

#[test]
fn a_new_list_keeps_what_is_known_of_those_that_stay() {
    let mut servers = start(&equals(3), false);
    servers.occupy(B);
    servers.judge(A, Some(Trouble::Failing), 1.0);
    servers.set(&weighted(&[1, 1]), true, 2.0);
    assert_eq!(trouble(&servers, A), Some(Trouble::Failing));
    assert_eq!(servers.view(B, 2.0).unwrap().in_flight, 1);
    assert!(servers.view(C, 2.0).is_none());
}
