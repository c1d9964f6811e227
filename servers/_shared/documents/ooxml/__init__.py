"""Readers of Office Open XML, the formats of Word, Excel and PowerPoint since 2007."""
