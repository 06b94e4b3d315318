from pydantic import BaseModel, Field

from redraft import Score


class Order(BaseModel):
    customer: str = Field(min_length=1, description="the first name, as signed")
    item: str = Field(min_length=1, description="singular, in the email's own words")
    quantity: int = Field(ge=1)
    express: bool


def quotes_the_email(inputs: dict, order: Order) -> Score:
    """A check is given the parsed model. Only a stem of the item is looked for, as the email may have the plural."""
    email = inputs["email"].lower()
    stems = {"customer": order.customer.lower(), "item": order.item.lower()[:-2]}
    invented = [name for name, stem in stems.items() if stem not in email]
    return Score(1 - len(invented) / 2, " ".join(f"The {name} is not in the email." for name in invented))
