"""The paper's meta-level prompts, in its words (Table 11 of arXiv:2507.13525).

This text is part of every cassette key, so it may never change.
"""

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prompts.chat import Chat
from pytest_recprompt.prompts.printing import print_numbered
from pytest_recprompt.prompts.prompt import Prompt, check_prompt, lead_in, with_options_of


def self_refine(base: Prompt) -> Prompt:
    """The prompt's turns, a request for feedback on its answer, and then the final request."""
    check_prompt(base)

    def refine(chat: Chat) -> None:
        _answer(base, chat)
        chat.ask(
            "Thank you! As an expert, what do you think about the above answer? Please provide "
            "feedback so that more accurate predictions can be made in the future."
        )

    return with_options_of(base, f"self_refine_{base.name}", refine)


def self_consistency(base: Prompt, samples: int = 2) -> Prompt:
    """Independent samples of the prompt's answer, shown together before the final request."""
    check_prompt(base)
    if samples < 1:
        raise RecpromptError(f"self_consistency needs at least one sample, not {samples}.")

    def collect(chat: Chat) -> None:
        forks = [chat.fork() for _ in range(samples)]
        answers = print_numbered(_answer(base, fork) for fork in forks)
        # The final request must show the problem in the words and the order that the samples saw.
        seen = forks[0]
        if seen.phrases is not chat.phrases:
            chat.show(history=seen.problem.history, candidates=seen.problem.candidates)
        chat.system, chat.opening, chat.closing = seen.system, seen.opening, seen.closing
        chat.ask(
            "",
            reply="We asked the monitors and got the following answers:\n"
            f"# Collected answers:\n{answers}",
        )

    return with_options_of(base, f"self_consistency_{base.name}", collect)


def _answer(base: Prompt, chat: Chat) -> str:
    """The model's last reply to the prompt. One like the Baseline has none until it is asked."""
    lead_in(base, chat)
    return chat.ask(chat.closing) if chat.answer is None else chat.answer
