"""Translatable text of each alert and order diagnosis, and the pipeline stage that failed."""

from enum import IntEnum
from typing import NamedTuple

from flask_babel import lazy_gettext as _l

from app.admin.support.diagnostics.types import DiagnosisCause
from app.alerts.policy import DeliveryReason
from app.core.i18n import TranslatableText


class AlertStage(IntEnum):
    """The stages of the alert pipeline, in order. `NONE` means that no stage failed."""

    CHECKED = 0
    FAILED = 1
    CONFIRMED = 2
    ALLOWED = 3
    QUEUED = 4
    ACCEPTED = 5
    DELIVERED = 6
    NONE = 7


ALERT_STAGE_QUESTIONS = {
    AlertStage.CHECKED: _l("Did checks run?"),
    AlertStage.FAILED: _l("Did they fail?"),
    AlertStage.CONFIRMED: _l("Was the threshold met?"),
    AlertStage.ALLOWED: _l("Did the settings let the alert through?"),
    AlertStage.QUEUED: _l("Was it queued and tried?"),
    AlertStage.ACCEPTED: _l("Did the provider accept it in time?"),
    AlertStage.DELIVERED: _l("Was it delivered?"),
}


class DiagnosisMessage(NamedTuple):
    stage: AlertStage
    headline: TranslatableText
    customer_message: TranslatableText
    tone: str = "warn"  # `bad` if the failure is the service's


ALERT_MESSAGES = {
    DiagnosisCause.NO_MONITOR: DiagnosisMessage(
        AlertStage.CHECKED,
        _l("Nothing was watching this shop"),
        _l(
            "At that time %(shop)s had no monitor, so we were not checking it. Add one in "
            "Monitors and we will alert you from then on."
        ),
    ),
    DiagnosisCause.SUSPENDED: DiagnosisMessage(
        AlertStage.CHECKED,
        _l("The account was suspended"),
        _l(
            "Your account was suspended %(span)s, and we do not watch the shops of a suspended "
            "account."
        ),
    ),
    DiagnosisCause.PAUSED: DiagnosisMessage(
        AlertStage.CHECKED,
        _l("The monitor was paused"),
        _l(
            "The monitor “%(monitor)s” was paused %(span)s, by %(actor)s. A paused monitor checks"
            " nothing, so it cannot alert you. For planned work, use a maintenance window: it "
            "ends by itself."
        ),
    ),
    DiagnosisCause.OVER_PLAN: DiagnosisMessage(
        AlertStage.CHECKED,
        _l("The plan had no room for the monitor"),
        _l(
            "The monitor “%(monitor)s” was not being checked %(span)s, because you had more "
            "monitors than your plan covers. Pause one that matters less, or ask us for a larger "
            "plan."
        ),
    ),
    DiagnosisCause.LOCAL_NETWORK_FAULT: DiagnosisMessage(
        AlertStage.CHECKED,
        _l("Our own network was down"),
        _l(
            "Our own connection to the internet was failing %(span)s, so we could not tell how "
            "%(shop)s was. The fault was ours, and we are sorry."
        ),
        "bad",
    ),
    DiagnosisCause.GAP: DiagnosisMessage(
        AlertStage.CHECKED,
        _l("We were not checking when we should have been"),
        _l(
            "We failed to check “%(monitor)s” %(span)s, so we would not have seen a problem then."
            " The fault was ours, and we are sorry."
        ),
        "bad",
    ),
    DiagnosisCause.BLOCKED: DiagnosisMessage(
        AlertStage.CHECKED,
        _l("The shop's protection was turning us away"),
        _l(
            "Your shop's protection against robots was turning away our checks of “%(monitor)s” "
            "%(span)s, so we could not see whether it was working. Ask whoever runs your site to "
            "let Lojaviva through."
        ),
    ),
    DiagnosisCause.INCONCLUSIVE: DiagnosisMessage(
        AlertStage.CHECKED,
        _l("The checks could not reach a conclusion"),
        _l(
            "Our checks of “%(monitor)s” reached no conclusion %(span)s (%(seen)s). We never call"
            " a shop down without being sure. The monitor's page says how to mend this."
        ),
    ),
    DiagnosisCause.TOO_OLD: DiagnosisMessage(
        AlertStage.CHECKED,
        _l("No incident on record, and the checks are no longer kept"),
        _l(
            "We have no incident on record for %(shop)s around that time. We keep single checks "
            "for only a few days, so we can no longer say what each one saw."
        ),
        "info",
    ),
    DiagnosisCause.BETWEEN_CHECKS: DiagnosisMessage(
        AlertStage.CHECKED,
        _l("No check was due in that period"),
        _l(
            "We check %(shop)s every %(every)s, and no check fell in that period. To catch "
            "shorter problems, choose a shorter interval on the monitor's page."
        ),
    ),
    DiagnosisCause.ALL_PASSED: DiagnosisMessage(
        AlertStage.FAILED,
        _l("Every check passed"),
        _l(
            "Every check of %(shop)s that we made in that period passed. We check every "
            "%(every)s, so the problem may have been shorter than that, or in a part of the shop "
            "that has no monitor. Tell us what you saw and we will help you watch it."
        ),
        "info",
    ),
    DiagnosisCause.ONLY_SLOW: DiagnosisMessage(
        AlertStage.FAILED,
        _l("The shop was slow, but it answered"),
        _l(
            "%(shop)s was slow at times in that period, but it answered every check. Slowness "
            "shows on the monitor's page and sends no alert."
        ),
        "info",
    ),
    DiagnosisCause.NO_INCIDENT: DiagnosisMessage(
        AlertStage.CONFIRMED,
        _l("We saw no such trouble"),
        _l(
            "We saw no problem of that kind at %(shop)s in that period, so there was no alert to "
            "send. Tell us what you saw and we will look further."
        ),
        "info",
    ),
    DiagnosisCause.BELOW_THRESHOLD: DiagnosisMessage(
        AlertStage.CONFIRMED,
        _l("It failed too few times in a row"),
        _l(
            "“%(monitor)s” did fail at %(failed_at)s (%(seen)s), but not %(threshold)s times in a"
            " row, which is what it was set to wait for. That spares you false alarms. To hear "
            "sooner, lower that number in the monitor's settings."
        ),
    ),
    DiagnosisCause.DELIVERED: DiagnosisMessage(
        AlertStage.NONE,
        _l("The alert was delivered"),
        _l(
            "We sent the alert by %(channel)s at %(sent_at)s, and it was confirmed as delivered. "
            "Please look for it there, and check that our messages are not muted."
        ),
        "ok",
    ),
    DiagnosisCause.ACCEPTED: DiagnosisMessage(
        AlertStage.DELIVERED,
        _l("The alert was sent, and the provider accepted it"),
        _l(
            "We sent the alert by %(channel)s at %(sent_at)s, and it was accepted for delivery. "
            "Please look for it there, also among spam and muted conversations."
        ),
        "ok",
    ),
    DiagnosisCause.ALREADY_NOTIFIED: DiagnosisMessage(
        AlertStage.ALLOWED,
        _l("An earlier alert already covered it"),
        _l(
            "We had already alerted you by %(channel)s to this same problem, so we sent no second"
            " message."
        ),
        "info",
    ),
    DiagnosisCause.LATE: DiagnosisMessage(
        AlertStage.ACCEPTED,
        _l("The alert went out late"),
        _l(
            "The alert by %(channel)s only went out at %(sent_at)s, later than it should have. We"
            " are sorry. A second channel gives alerts another way to reach you."
        ),
        "bad",
    ),
    DiagnosisCause.QUIET_HOURS: DiagnosisMessage(
        AlertStage.ALLOWED,
        _l("Quiet hours held the alert"),
        _l(
            "It happened during your quiet hours, so we held the alert. In your alert settings "
            "you can choose which problems may wake you."
        ),
    ),
    DiagnosisCause.MAINTENANCE: DiagnosisMessage(
        AlertStage.ALLOWED,
        _l("A maintenance window held the alert"),
        _l(
            "It happened during a maintenance window set in your account, so we held the alert. "
            "You can review those windows in your settings."
        ),
    ),
    DiagnosisCause.RETRYING: DiagnosisMessage(
        AlertStage.ACCEPTED,
        _l("Sending is failing, and we are still trying"),
        _l(
            "We are trying to alert you by %(channel)s, but so far %(reason)s. We will keep trying."
        ),
        "bad",
    ),
    DiagnosisCause.SEND_FAILED: DiagnosisMessage(
        AlertStage.ACCEPTED,
        _l("Sending the alert failed"),
        _l(
            "We tried to alert you by %(channel)s, but %(reason)s. Please check that address and "
            "send a test from the channel's page. A second channel gives alerts another way to "
            "reach you."
        ),
        "bad",
    ),
    DiagnosisCause.QUEUED: DiagnosisMessage(
        AlertStage.QUEUED,
        _l("The alert is still in our queue"),
        _l("The alert by %(channel)s is still waiting in our queue. We are sorry for the delay."),
        "bad",
    ),
    DiagnosisCause.NO_MAIL_SERVICE: DiagnosisMessage(
        AlertStage.ACCEPTED,
        _l("This server has no email service"),
        _l(
            "Our server was not set up to send email, so the alert never left it. The fault was "
            "ours, and we are sorry."
        ),
        "bad",
    ),
    DiagnosisCause.RESOLVED_BEFORE_SEND: DiagnosisMessage(
        AlertStage.QUEUED,
        _l("It was over before the alert could go"),
        _l(
            "The incident ended before the alert had gone out, so we did not send a warning that "
            "was no longer true."
        ),
    ),
    DiagnosisCause.PLAN_LIMIT: DiagnosisMessage(
        AlertStage.ALLOWED,
        _l("The plan did not cover the message"),
        _l(
            "We could not alert you by %(channel)s, because %(reason)s. Add a free channel, such "
            "as email or Telegram, or ask us for a larger plan."
        ),
    ),
    DiagnosisCause.UNVERIFIED: DiagnosisMessage(
        AlertStage.ALLOWED,
        _l("The channel had not been confirmed"),
        _l(
            "%(channel)s had not been confirmed, and we only write to confirmed addresses. "
            "Confirm it on the “Who gets alerts” page and alerts will reach it."
        ),
    ),
    DiagnosisCause.CHANNEL_PAUSED: DiagnosisMessage(
        AlertStage.ALLOWED,
        _l("The channel was paused"),
        _l(
            "The channel %(channel)s was paused, so we sent nothing to it. You can resume it on "
            "the “Who gets alerts” page."
        ),
    ),
    DiagnosisCause.ESCALATION: DiagnosisMessage(
        AlertStage.ALLOWED,
        _l("This person is only called when nobody answers"),
        _l(
            "%(channel)s is set to hear only of problems that nobody has answered for a while, so"
            " we held the alert. You can change that in your alert settings."
        ),
    ),
    DiagnosisCause.NOT_SUBSCRIBED: DiagnosisMessage(
        AlertStage.ALLOWED,
        _l("This shop or this kind of alert was not followed"),
        _l(
            "We sent nothing by %(channel)s, because %(reason)s. You can change that in your "
            "alert settings."
        ),
    ),
    DiagnosisCause.SUPPRESSED: DiagnosisMessage(
        AlertStage.ALLOWED,
        _l("The alert was withheld"),
        _l("We sent nothing by %(channel)s, because %(reason)s."),
    ),
    DiagnosisCause.NO_CHANNEL: DiagnosisMessage(
        AlertStage.ALLOWED,
        _l("The account had no channel"),
        _l(
            "Your account had no channel, so the alert had nowhere to go. Add your email or "
            "WhatsApp on the “Who gets alerts” page."
        ),
    ),
    DiagnosisCause.NO_PERSONAL_CHANNEL: DiagnosisMessage(
        AlertStage.ALLOWED,
        _l("This person had no channel"),
        _l(
            "You had no channel of your own that could take this alert. You can add one on the "
            "“Who gets alerts” page."
        ),
    ),
    DiagnosisCause.CHANNEL_ADDED_LATER: DiagnosisMessage(
        AlertStage.ALLOWED,
        _l("The channel was added later"),
        _l("%(channel)s was only added after we found the problem."),
    ),
    DiagnosisCause.PARTLY_FAILED: DiagnosisMessage(
        AlertStage.ACCEPTED,
        _l("The alert failed on one channel, and went by another"),
        _l(
            "We tried to alert you by %(channel)s, but %(reason)s. The alert did go by another "
            "channel, as listed below."
        ),
        "bad",
    ),
}
# These replace `customer_message` once the setting no longer defers the delivery.
ENDED_DEFERRAL_MESSAGES = {
    DiagnosisCause.CHANNEL_PAUSED: _l(
        "The channel %(channel)s was paused at the time, so the alert waited until it was resumed."
    ),
    DiagnosisCause.UNVERIFIED: _l(
        "%(channel)s had not been confirmed at the time, so the alert waited until it was."
    ),
}
PAST_DEFERRAL_REASONS: dict[str, TranslatableText] = {
    DeliveryReason.PAUSED: _l("the channel was paused"),
    DeliveryReason.UNVERIFIED: _l("the address was not confirmed"),
    DeliveryReason.NO_CHANNEL: _l("the channel had not been added"),
}


ORDER_STAGE_QUESTIONS = (
    _l("Can orders reach us?"),
    _l("Did the marketplace tell us of it?"),
    _l("Did we receive its details?"),
    _l("Did we save it?"),
    _l("Does it count as revenue?"),
)


class OrderDiagnosisMessage(NamedTuple):
    passed_stage_count: int  # how many of `ORDER_STAGE_QUESTIONS` passed
    tone: str
    headline: TranslatableText
    customer_message: TranslatableText


ORDER_MESSAGES = {
    "suspended": OrderDiagnosisMessage(
        0,
        "warn",
        _l("The account is suspended"),
        _l("Your account is suspended, and we read no orders for a suspended account."),
    ),
    "no_source": OrderDiagnosisMessage(
        0,
        "warn",
        _l("No marketplace is connected"),
        _l(
            "Order %(number)s has not reached us, and no marketplace is connected to your "
            "account. Connect it in Settings, or import a spreadsheet that includes the order."
        ),
    ),
    "disconnected": OrderDiagnosisMessage(
        0,
        "bad",
        _l("A connection needs reconnecting"),
        _l(
            "Order %(number)s has not reached us. %(source)s no longer accepts our access: "
            "reconnect it in Settings and we will fetch every order that is missing."
        ),
    ),
    "behind": OrderDiagnosisMessage(
        0,
        "bad",
        _l("A connection is running late"),
        _l(
            "Order %(number)s has not reached us. We are behind in reading %(source)s, and will "
            "fetch every order that is missing as soon as we can."
        ),
    ),
    "reading": OrderDiagnosisMessage(
        1,
        "info",
        _l("Past orders are still being read"),
        _l(
            "Order %(number)s has not reached us yet. We are still reading your past orders from "
            "%(source)s."
        ),
    ),
    "never_seen": OrderDiagnosisMessage(
        1,
        "warn",
        _l("We never heard of this order"),
        _l(
            "No marketplace has told us of order %(number)s. Please check the number, and that "
            "the sale is from a seller account that is connected. If it is an old order, a "
            "spreadsheet can bring it in."
        ),
    ),
    "fetching": OrderDiagnosisMessage(
        2,
        "info",
        _l("We are still fetching it"),
        _l(
            "We know of order %(number)s and are waiting for the marketplace to give us its "
            "details. It will appear by itself."
        ),
    ),
    "waiting": OrderDiagnosisMessage(
        3,
        "info",
        _l("It is waiting to be saved"),
        _l("We have received order %(number)s and are about to save it. It will appear by itself."),
    ),
    "dead": OrderDiagnosisMessage(
        3,
        "bad",
        _l("We received it and could not save it"),
        _l(
            "We received order %(number)s but could not save its latest details, so it is missing"
            " or out of date here. We are looking into it."
        ),
    ),
    "not_revenue": OrderDiagnosisMessage(
        4,
        "info",
        _l("It is here, but outside the revenue"),
        _l(
            "Order %(number)s is in Orders, under %(source)s, dated %(day)s, as “%(status)s”. Its"
            " status or its currency keeps it out of your revenue."
        ),
    ),
    "saved": OrderDiagnosisMessage(
        5,
        "ok",
        _l("It is here"),
        _l(
            "Order %(number)s is in Orders, under %(source)s, dated %(day)s, as “%(status)s”. If "
            "you do not see it, clear the filters and search for its number."
        ),
    ),
}
