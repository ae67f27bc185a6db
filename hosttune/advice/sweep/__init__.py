"""`hosttune sweep`: one load under each of several caps or power limits, and what each costs."""
