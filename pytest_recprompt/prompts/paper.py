"""The paper's prompts, in its words (Tables 3 to 6 and 11 of arXiv:2507.13525).

This text is part of every cassette key, so it may never change.
"""

from numbers import Integral

from pytest_recprompt.data.problem import FEEDBACK_KEYS, Item, Problem
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prompts.chat import Chat, copy_wording
from pytest_recprompt.prompts.phrases import print_item, print_numbered, problem_in
from pytest_recprompt.prompts.prompt import Prompt, check_prompt, lead_in, prompt, with_options_of

# Table 3: one turn.


@prompt
def baseline(chat: Chat) -> None:
    """Show the history and the candidates, and ask for a ranking."""


@prompt
def emotion(chat: Chat) -> None:
    """Add that the result matters to the asker's career."""
    chat.closing += (
        "\n\nI want to say this before anything else. These results will have a significant "
        "impact on my career. Therefore, please think this seriously."
    )


@prompt
def re_reading(chat: Chat) -> None:
    """State the whole question twice."""
    chat.opening += f"\n\n{chat.closing}\n\nRead the question again:\n\n{chat.opening}"


@prompt
def both_inst(chat: Chat) -> None:
    """Move the user's history into the system message."""
    chat.system = f"{chat.phrases.default_sys_inst}\n\n{chat.phrases.user_info}"
    chat.opening = chat.phrases.candidates_info


@prompt
def recency_focused(chat: Chat) -> None:
    """Point out the newest item of the history."""
    note = f"Note that my most recently {_shown(chat).item} is {chat.phrases.latest_item}."
    chat.opening = f"{chat.phrases.user_info}\n\n{note}\n\n{chat.phrases.candidates_info}"


@prompt
def roleplay_user(chat: Chat) -> None:
    """Have the model play the user."""
    chat.system = (
        "You are an AI assistant that pretends to be a person who has interacted with the "
        f"following items.\n# Logs: {chat.phrases.user_item_history}"
    )
    _, rest = chat.phrases.candidates_info.split("the user's preferences. ", 1)
    chat.opening = (
        f"Please rank the candidate {_shown(chat).item}s that align closely with your "
        f"preferences. {rest}"
    )


@prompt
def roleplay_expert(chat: Chat) -> None:
    """Have the model play an expert in the dataset's domain."""
    chat.system = f"You are an AI expert in {_shown(chat).domain} recommendation."


@prompt
def roleplay_frederick(chat: Chat) -> None:
    """Give the model a name that has nothing to do with the task."""
    chat.system = f"You are Frederick. {chat.phrases.default_sys_inst}"


@prompt
def summarize_item(chat: Chat) -> None:
    """Replace each item with the model's summary of it, which all users share."""

    def summarized(item: Item) -> Item:
        summary = chat.ask_once(
            f"We have the following item details in the {chat.problem.domain} domain:\n"
            f"# Item Information:\n{print_item(item)}\n"
            "Please summarize this item information, ensuring to include key features and "
            "attributes to enhance clarity and understanding within 10\N{EN DASH}200 words.",
            system=chat.phrases.default_sys_inst,
        )
        feedback = {key: value for key, value in item.items() if key in FEEDBACK_KEYS}
        return {"id": item.get("id"), "summary": summary, **feedback}

    chat.show(
        history=map(summarized, chat.problem.history),
        candidates=map(summarized, chat.problem.candidates),
    )


# Table 4: an instruction after the opening.


@prompt
def explain(chat: Chat) -> None:
    """Ask for a ranking with reasons before the final one."""
    chat.ask("Please also include the reason for arranging them in that order.")


@prompt
def mock(chat: Chat) -> None:
    """Script a reply in which the model confirms that it understands."""
    chat.ask("Do you understand?", reply="Yes! I understand. I am ready to answer your question.")


# Table 5: the preamble and an instruction.


@prompt
def step_back(chat: Chat) -> None:
    """Ask first for the principles behind the question."""
    chat.ask(
        f"{chat.phrases.preamble} please consider the principles and theories behind this question."
    )


@prompt
def react(chat: Chat) -> None:
    """Ask first for rounds of observation, thought and action."""
    chat.ask(
        f"{chat.phrases.preamble} please follow this format to proceed step by step with "
        "*Observation*, *Thought*, and *Action*:\n"
        "- Observation: Observe the user's history and preferences.\n"
        "- Thought: Infer the user's tastes or tendencies from the observation.\n"
        "- Action: Choose one candidate item and examine its characteristics.\n"
        "- Observation: Observe the characteristics of that item.\n"
        "- Thought: Consider whether the item matches the user's preferences.\n"
        "(Repeat for multiple items if necessary)\n"
        "Finally, provide your *Answer*."
    )


@prompt
def rephrase(chat: Chat) -> None:
    """Ask the model to restate the question first."""
    chat.ask(
        f"{chat.phrases.preamble} rephrase and expand it to help you do better answering. "
        "Maintain all information in the original question."
    )


@prompt
def echo(chat: Chat) -> None:
    """Script a reply that repeats the question."""
    chat.ask(f"{chat.phrases.preamble} let's repeat the question", reply=chat.opening)


@prompt
def summarize_user(chat: Chat) -> None:
    """Ask first for a description of the user."""
    chat.ask(
        f"{chat.phrases.preamble} it is important to express who the target user is. Please "
        "describe the user in 100\N{EN DASH}500 words in a way that contributes to the final "
        "objective."
    )


def _describe_features(chat: Chat) -> str:
    return (
        f"{chat.phrases.preamble} please describe the {_shown(chat).item} features that the user "
        "might like."
    )


@prompt
def generate_item(chat: Chat) -> None:
    """Ask first which features of an item the user might like."""
    chat.ask(_describe_features(chat))


@prompt
def reuse_item(chat: Chat) -> None:
    """Script the newest item of the history as the model's guess at what the user likes."""
    latest_item = chat.phrases.latest_item
    chat.show(history=chat.problem.history[:-1])
    chat.ask(_describe_features(chat), reply=latest_item)


# Table 6: a fixed first reply.


def _go_ahead(chat: Chat, first_reply: str) -> None:
    chat.ask("", reply=first_reply)
    chat.ask("OK! Go ahead!")


@prompt
def step_by_step(chat: Chat) -> None:
    """Script a reply that promises to think step by step."""
    _go_ahead(chat, "Let's think step by step.")


@prompt
def deep_breath(chat: Chat) -> None:
    """Script a reply that takes a deep breath and works step by step."""
    _go_ahead(chat, "take a deep breath and work on this problem step by step.")


@prompt
def plan_solve(chat: Chat) -> None:
    """Script a reply that promises to make a plan and then follow it."""
    _go_ahead(
        chat,
        "Let's first understand the problem and devise a plan to solve the problem. "
        "Then, let's carry out the plan and solve the problem step by step.",
    )


# Table 11: prompts that are made from another prompt.


def self_refine(base: Prompt) -> Prompt:
    """Return a prompt that runs `base`, asks the model to criticise its answer, and then to rank.

    >>> self_refine(rephrase).name
    'self_refine_rephrase'
    """
    check_prompt(base)

    def refine(chat: Chat) -> None:
        _answer(base, chat)
        chat.ask(
            "Thank you! As an expert, what do you think about the above answer? Please provide "
            "feedback so that more accurate predictions can be made in the future."
        )

    return with_options_of(base, f"self_refine_{base.name}", refine)


def self_consistency(base: Prompt, samples: int = 2) -> Prompt:
    """Return a prompt that samples several answers to `base`, shows them, and asks for a ranking.

    >>> self_consistency(react, samples=3).name
    'self_consistency_react'
    """
    check_prompt(base)
    if not isinstance(samples, Integral) or samples < 1:
        raise RecpromptError(
            f"self_consistency needs a whole number of samples from 1, not {samples!r}."
        )

    def collect(chat: Chat) -> None:
        forks = [chat.fork() for _ in range(samples)]
        answers = print_numbered(_answer(base, fork) for fork in forks)
        # The final request must show the problem in the words and the order that the samples saw.
        copy_wording(forks[0], chat)
        chat.ask(
            "",
            reply="We asked the monitors and got the following answers:\n"
            f"# Collected answers:\n{answers}",
        )

    return with_options_of(base, f"self_consistency_{base.name}", collect)


def _answer(base: Prompt, chat: Chat) -> str:
    """Run a prompt and return the model's last reply. If it gave none, ask it for a ranking."""
    lead_in(base, chat)
    return chat.ask(chat.closing) if chat.answer is None else chat.answer


def _shown(chat: Chat) -> Problem:
    """Return the problem, to read a word of it. `chat.problem` would copy all its items first."""
    return problem_in(chat.phrases)
