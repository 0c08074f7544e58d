"""Reading a run's token ids back as text. That takes its tokenizer, which the caller can do without."""

from workings.errors import UsageError
from workings.policies.formats import get_format
from workings.policies.options import RequestOptions
from workings.policies.template import ChatTemplate
from workings.policies.tokenizer import ChatTokenizer
from workings.runs.store.run import Run


def load_template(run: Run, tokenizer: str | None = None) -> ChatTemplate:
    """By default, from the tokenizer that the run was made with. A `UsageError` says why there is none."""
    policy = run.manifest.policy
    if not policy.token_exact:
        raise UsageError(f"The run has no token ids, as its policy ({policy.engine}) gives only text.")
    name = tokenizer or policy.tokenizer or policy.model
    return ChatTemplate(ChatTokenizer.load(name), get_format(policy.tool_format), RequestOptions(**policy.options))


def template_of(run: Run, tokenizer: str | None = None) -> ChatTemplate:
    """As `load_template`, but it refuses a tokenizer that misreads the run's first turn."""
    template = load_template(run, tokenizer)
    turns = (turn for record in run.records() if record.trajectory for turn in record.trajectory.turns)
    turn = next((turn for turn in turns if turn.text.strip()), None)
    if turn and turn.tokens and turn.text.strip() not in template.tokenizer.decode(turn.tokens.sampled):
        raise UsageError(
            f"The run's token ids do not decode to its text with the tokenizer of {tokenizer or 'its model'}."
        )
    return template
