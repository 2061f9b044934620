"""Compiling a declaration's transform into a `ChatRecipe`."""

from registry.errors import Problem
from registry.languages.placeholders import can_pack, placeholders
from registry.plans.joins import KeyPart
from registry.plans.members import MemberSelection
from registry.plans.recipes import Attachment, ChatRecipe, Input
from registry.transforms.chat.attached_inputs import with_parts
from registry.transforms.per_row.compiler import RowCompiler
from registry.transforms.per_row.inputs import TEXT_TYPES


class ChatCompiler(RowCompiler):
    def compile(self, key: list[KeyPart], members: MemberSelection | None) -> ChatRecipe:
        scope, transform = self._scope, self._transform
        names = list(transform.inputs) if members else placeholders(transform.request_form)
        inputs = self.inputs(names)
        form, attachments = transform.request_form, self._attachments(inputs, is_grouped=members is not None)
        if attachments:
            with scope.checking("transform", transform.template_field):
                form = with_parts(form, transform.attachments)
        if self._declaration.advanced.rows_per_call > 1 and not can_pack(form):
            message = "needs every placeholder to stand in a message whose content is plain text"
            if attachments:
                message = "must be 1, because a call holds the images and documents of only one row"
            scope.problems.append(Problem(("advanced", "rows_per_call"), message))
        outputs = self.outputs(key)
        provider, _, model = (transform.model or "").partition("/")
        return ChatRecipe(provider, model, form, inputs, outputs, members, attachments)

    def _attachments(self, inputs: list[Input], *, is_grouped: bool) -> dict[str, Attachment]:
        scope, kinds, attachments = self._scope, self._transform.attachments, {}
        for input_ in inputs:
            if kind := kinds.get(input_.name):
                with scope.checking("transform", "inputs", input_.name, "as"):
                    if is_grouped:
                        raise ValueError("is for a pipeline that asks about single rows, and not about groups")
                    column = scope.read(input_.column) if input_.column else None
                    if column and column.base not in (*TEXT_TYPES, "bytea"):
                        raise ValueError(f"needs a column of URLs or of bytea, and {column.name} is {column.type}")
                    attachments[input_.name] = Attachment(kind, column is not None and column.base == "bytea")
        return attachments
