use super::*;
use crate::settings::Quorum;

#[tokio::test(start_paused = true)]
async fn flags_come_back_in_the_order_asked() {
    Port::new()
        .expect(&[
            ("mg foo v k t Oab|mg foo q|md foo q k|ma foo q|", "EN kfoo Oab|NF kfoo|NF|"),
            ("ms foo 2 T90 F5 c k s|hi|ms foo 1 ME q c|x|", "HD c1 kfoo s2|NS c0|"),
            ("mg foo s Pa t v f Lb c e h l|", "VA 2 s2 t90 f5 c1 e1800000090 h0 l0|hi|"),
            ("mg foo t T30|mg foo T60 t s c|", "HD t90|HD t60 s2 c1|"),
            ("mg Zm9v b k|me foo|me none|", "HD kZm9v b|ME foo exp=60 la=0 cas=1 fetch=no cls=1 size=2|EN|"),
        ])
        .await;
}

#[tokio::test(start_paused = true)]
async fn one_reader_wins_a_miss_a_stale_item_or_one_about_to_expire() {
    Port::new()
        .expect(&[
            ("mg k N30 v t|mg k N30 s|get k|add k 0 0 1|x|", "VA 0 t30 W||HD s0 Z|VALUE k 0 0||END|NOT_STORED|"),
            ("ms k 1 T20|x|mg k R20|mg k T50 R21|mg k R51|mg k R51|", "HD|HD|HD|HD W|HD Z|"),
            ("md k I T9|get k|mg k c t|mg k v|", "HD|VALUE k 0 1|x|END|HD c3 t9 X W|VA 1 Z X|x|"),
            ("ms k 1 C2|y|ms k 1 C4 I|y|ms k 1 C2 I T99|y|mg k v t|", "EX|EX|HD|VA 1 t9 Z X|y|"),
            ("ms k 1 C4|z|mg k v|", "HD|VA 1|z|"),
        ])
        .await;
}

#[tokio::test(start_paused = true)]
async fn modes_and_chosen_tokens() {
    Port::new()
        .expect(&[
            ("ms k 1 MR|x|ms k 1 MA|x|ms k 1 MA N7 E70|b|mg k t c|", "NS|NS|HD|HD t7 c70|"),
            ("ms k 1 MP C1|x|ms k 1 MP C70 s E71|a|mg k v|", "EX|HD s2|VA 2|ab|"),
            ("md k C1|md k C71 x E72|mg k s c|md k|mg k|", "EX|HD|HD s0 c72|HD|EN|"),
            ("ma n N0 J5 D9 v t|ma n v|ma n MD D2 T8 t v|ma n C99|ma n q|", "VA 1 t-1|5|VA 1|6|VA 1 t8|4|EX|"),
            ("ma n D95 v|ma n M- D500 v|", "VA 3|100|VA 1|0|"),
        ])
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_bad_flag_is_an_error_even_when_quiet_and_swallows_the_value() {
    let port = Port::new();
    let opaque = format!("O{}", "x".repeat(32));
    for flags in ["z", "v v", "Tx", "F-1", "C", "MX", "MSS", "Q0", "b", "\u{e9}", &opaque] {
        let replies = port.say(&format!("ms k 2 q {flags}|mn|mg k|")).await;
        assert!(replies.starts_with("CLIENT_ERROR ") && replies.ends_with("|EN|"), "{flags}: {replies}");
        assert_eq!(replies.matches('|').count(), 2, "{flags}: {replies}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_can_choose_its_quorum() {
    let port = Port::new();
    port.expect(&[("ms k 1 Qany|x|mg k Qall|mg k Q2|mg k Qany|", "HD|HD|HD|CLIENT_ERROR Qany is for writes only|")])
        .await;
    assert_eq!(port.table.state.lock().quorums, [Quorum::Any, Quorum::All, Quorum::Count(2)]);
}
