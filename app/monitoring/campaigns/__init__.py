"""Campaigns: periods with shorter check intervals, expected discounts and higher demand.

A campaign changes no monitor or stock setting. Readers apply it from its dates, so no job has to
start or end it.
"""
