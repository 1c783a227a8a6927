"""The phases of a call, from a routed request to its reply: limits, isolation, translation and the push relay."""
