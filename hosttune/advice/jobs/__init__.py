"""`hosttune jobs`: how long CI jobs take, against their time limits."""
