"""Compiling a declaration's transform into a `ChatRecipe`."""

from registry.errors import Problem
from registry.languages.placeholders import can_pack, placeholders
from registry.plans.plan import KeyPart
from registry.plans.recipes import ChatRecipe, MemberSelection
from registry.transforms.per_row.compiler import RowCompiler


class ChatCompiler(RowCompiler):
    def compile(self, key: list[KeyPart], members: MemberSelection | None) -> ChatRecipe:
        scope, transform = self._scope, self._transform
        names = list(transform.inputs) if members else placeholders(transform.request_form)
        inputs = self.inputs(names)
        if self._declaration.advanced.rows_per_call > 1 and not can_pack(transform.request_form):
            message = "needs every placeholder to stand in a message whose content is plain text"
            scope.problems.append(Problem(("advanced", "rows_per_call"), message))
        outputs = self.outputs(key)
        provider, _, model = (transform.model or "").partition("/")
        return ChatRecipe(provider, model, transform.request_form, inputs, outputs, members)
